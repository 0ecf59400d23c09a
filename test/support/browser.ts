import { pathToFileURL } from 'node:url'
import { chromium } from 'playwright-core'
import type { TestContext } from 'vitest'
import { findChromium } from '../../scripts/install-chromium.js'
import { leaveOut } from './leave-out.js'

const FLAGS = ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-sync']

// Before any test starts, so that a slow download is no test's timeout.
const found = await findChromium().catch((error: Error) => error)

/**
 * Opens an HTML file in a browser that closes when the test ends. `problems` collects errors, dialogs and
 * requests for anything but the file itself, of which a report should have none.
 */
export async function openPage(file: string, { task, skip, onTestFinished }: TestContext) {
  if (found instanceof Error) {
    leaveOut(`the test "${task.name}"`, found.message)
    return skip()
  }
  const browser = await chromium.launch({ ...found, args: FLAGS })
  onTestFinished(() => browser.close())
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
