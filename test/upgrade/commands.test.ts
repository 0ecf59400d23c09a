// The command lines in 0.1.0's manual, on its own policy file and trace.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { stalebound } from '../support/cli.js'
import { hasRelease, readFromRelease, releasePages } from '../support/release.js'
import { startRedis } from '../support/servers.js'

const manual = hasRelease ? releasePages().map(readFromRelease).join('\n') : ''
const blocks = (language) =>
  [...manual.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, 'gms'))].map(([, text]) => text)
const commands = blocks('sh').flatMap((text) =>
  [...text.matchAll(/npx stalebound ([^#>\n]*)/g)].map(([, words]) => words.trim()),
)
const eachSecond = (line) => Array.from({ length: 50 }, (_, i) => `${line(10 + i)}\n`).join('')

describe.runIf(hasRelease)("0.1.0's manual", () => {
  let folder
  let server
  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), 'stalebound-commands-'))
    const log = eachSecond((s) => `10.0.0.1 - - [01/May/2024:12:00:${s} +0000] "GET /api/a HTTP/1.1" 200 12`)
    const files = {
      'policy.yaml': blocks('yaml')[0],
      'trace.csv': blocks('csv')[0],
      'access.log': log,
      'access.log.gz': gzipSync(log),
      'monitor.txt': eachSecond((s) => `17145648${s}.000000 [0 10.0.0.1:5000] "GET" "product:42"`),
    }
    for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content)
    server = await startRedis()
  })
  afterAll(async () => {
    rmSync(folder, { recursive: true })
    await server?.stop()
  })

  test('shows each of its commands', () => {
    expect(new Set(commands.map((line) => line.split(' ')[0]))).toEqual(
      new Set(['advise', 'simulate', 'audit']),
    )
  })

  // The scenario is slow, and test/simulate runs it.
  test.each(commands.filter((line) => !line.includes('--scenario')))(
    'stalebound %s still runs',
    async (line) => {
      const args = line
        .replace(/rediss?:\/\/\S+/, server.url)
        .replace('--watch 30s', '--watch 1s')
        .split(' ')
        .map((word) => (/\.(yaml|csv|log|gz|txt|html)$/.test(word) ? join(folder, word) : word))
      const { status, stdout, stderr } = await stalebound(args)
      expect(status, stderr).toBe(0)
      expect(stdout).not.toBe('')
    },
  )
})
