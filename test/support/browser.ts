import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { chromium } from 'playwright-core'
import { onTestFinished } from 'vitest'

const FLAGS = ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-sync']

function findChromium() {
  const path = ['chromium', 'chromium-browser', 'google-chrome']
    .flatMap((name) => (process.env.PATH ?? '').split(delimiter).map((folder) => join(folder, name)))
    .find((candidate) => existsSync(candidate))
  if (path) return path
  throw new Error('The tests of HTML reports need Chromium on PATH. On Debian: apt-get install chromium')
}

/**
 * Opens an HTML file in a browser that closes when the test ends. `problems` collects errors, dialogs and
 * requests for anything but the file itself, of which a report should have none.
 */
export async function openPage(file: string) {
  const browser = await chromium.launch({ executablePath: findChromium(), args: FLAGS })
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
