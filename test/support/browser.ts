import { pathToFileURL } from 'node:url'
import { chromium } from 'playwright-core'
import type { TestContext } from 'vitest'
import { findChromium } from '../../scripts/install-chromium.js'
import { leaveOut } from './leave-out.js'

const FLAGS = ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-sync']

// Before any test starts, so that a slow download is no test's timeout.
const found = await findChromium().catch((error: Error) => error)

/** A browser that closes when the test ends. */
export async function launchBrowser({ task, skip, onTestFinished }: TestContext) {
  if (found instanceof Error) {
    leaveOut(`the test "${task.name}"`, found.message)
    return skip()
  }
  const browser = await chromium.launch({ ...found, args: FLAGS })
  onTestFinished(() => browser.close())
  return browser
}

/**
 * Opens an HTML file. `problems` collects errors, dialogs and requests for anything but the file itself, of which
 * a report should have none.
 */
export async function openPage(file: string, context: TestContext) {
  const browser = await launchBrowser(context)
  const page = await browser.newPage({ offline: true, viewport: { width: 1000, height: 800 } })
  const url = pathToFileURL(file).href
  const problems: string[] = []
  page.on('request', (request) => request.url() !== url && problems.push(`request: ${request.url()}`))
  page.on('console', (message) => message.type() === 'error' && problems.push(`console: ${message.text()}`))
  page.on('pageerror', (error) => problems.push(`error: ${error.message}`))
  page.on('dialog', (dialog) => {
    problems.push(`dialog: ${dialog.message()}`)
    return dialog.dismiss()
  })
  await page.goto(url)
  return { page, problems }
}
