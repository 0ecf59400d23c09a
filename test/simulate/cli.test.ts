import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { createCache } from 'stalebound'
import { afterAll, expect, test, vi } from 'vitest'
import { generate, MIXED_VOLATILITY } from '../../src/simulate/workloads.js'
import { openPage } from '../support/browser.js'
import { stalebound } from '../support/cli.js'
import { lines, toCsv } from './read.js'

// A browser, or a replay of a million reads, takes long on a busy machine.
vi.setConfig({ testTimeout: 120_000 })

const folder = mkdtempSync(join(tmpdir(), 'stalebound-simulate-'))
afterAll(() => rmSync(folder, { recursive: true }))

function save(name, content) {
  writeFileSync(join(folder, name), content)
  return join(folder, name)
}

const simulate = (args, input = '') => stalebound(['simulate', ...args], { input })
const READS = lines('time,op,key', '0,read,a', '4,read,a', '10,read,a')

test('JSON from gzipped standard input, for every policy', async () => {
  const { status, stdout, stderr } = await simulate(
    ['-', '--max-staleness', '10s', '--json'],
    gzipSync(READS),
  )
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' })
  const { reads, policies, recommendation } = JSON.parse(stdout)
  expect(reads).toBe(3)
  expect(policies.map(({ name }) => name)).toEqual(['fixed', 'jitter', 'level', 'heat', 'learned'])
  expect(policies[0]).toMatchObject({ loads: 2, staleReads: null, oldestAgeMs: 4000, peakLoadsPerSecond: 1 })
  expect(recommendation.options).toEqual({ maxStaleness: '10s' })
})

test('the text says what is unknown and what was skipped, and keeps controls off the terminal', async () => {
  const trace = save('bad.csv', `${READS}11,\u001b[2J\u009b,a\n`)
  const args = [trace, '--max-staleness', '10s', '--policy', 'fixed']
  const [stopped, skipped] = await Promise.all([simulate(args), simulate([...args, '--skip-bad-lines'])])
  const cause = String.raw`Line 5: the op is "\u001b[2J\u009b"`
  expect(stopped).toMatchObject({ status: 2, stdout: '', stderr: expect.stringContaining(cause) })
  expect(skipped.stdout).toContain(`Skipped 1 bad line:\n${cause}`)
  expect(skipped.stdout).toMatch(/^fixed +2 +33.3% +unknown +1 +1 +4s$/m)
  expect(skipped.stdout).toMatch(/Staleness is unknown.*--changes-every/)
})

test('what a feed would save stands beside the recommendation', async () => {
  const reads = Array.from({ length: 100 }, (_, second) => `${second},read,a`)
  const args = ['--max-staleness', '1s', '--policy', 'follow', '--keep-for', '1h']
  const { stdout } = await simulate(args, lines('time,op,key', ...reads, '49.5,write,a'))
  expect(stdout).toContain('Recommendation: level')
  expect(stdout).toContain('followed a feed of its changes instead: 50.0× fewer loads, with 0% of reads')
})

test('a target that nothing meets is a finding', async () => {
  const trace = lines('time,op,key', '0,read,a', '0,write,a', '0,read,a')
  const { status, stdout } = await simulate(['--max-staleness', '1s', '--target-stale-ratio', '1%'], trace)
  expect(status).toBe(1)
  expect(stdout).toContain('Nothing that was tried met the target of 1.0%')
})

test('a scenario brings its own budget', async () => {
  const { stdout } = await simulate(['--scenario', 'top-of-the-minute', '--policy', 'fixed,level', '--json'])
  const { budgetMs, policies, recommendation } = JSON.parse(stdout)
  expect(budgetMs).toBe(60_000)
  expect(policies[0].peakLoadsPerSecond).toBeGreaterThanOrEqual(10_000)
  expect(policies[1].peakLoadsPerSecond).toBeLessThan(300)
  expect(recommendation.policy).toBe('level')
})

test.concurrent.each([
  ['-', 'such as --max-staleness 60s'],
  ['- --max-staleness 60', "Write '60s'"],
  ['- --max-staleness 1s --policy levle', 'Did you mean "level"?'],
  ['- --max-staleness 1s --prefix z', 'no reads to replay. Not replayed: events outside --prefix (3)'],
  ['- --scenario flash-crowd', 'not both'],
])('refuses %s', async (args, message) => {
  const { status, stderr } = await simulate(args.split(' '), READS)
  expect({ status, stderr }).toEqual({ status: 2, stderr: expect.stringContaining(message) })
})

test('the flags that a refusal names work on the command line', async () => {
  const trace = lines('Zeit;Art;Artikel', '45720,5;get;/a', '45721,5;set;/a', '45722,5;get;/a')
  const args = ['--max-staleness', '3d', '--policy', 'fixed']
  let outcome = await simulate(args, trace)
  for (let tries = 0; outcome.status === 2 && tries < 3; tries++) {
    args.push(.../(?<=Try ).*|(?<=Add )--\S+ \w+/.exec(outcome.stderr)[0].split(' '))
    outcome = await simulate(args, trace)
  }
  expect(args.slice(4).join(' ')).toBe('--time Zeit --op Art --key Artikel --time-unit d --writes set')
  expect(outcome.stdout).toContain('2 reads and 1 write of 1 key over 2d')
  expect(outcome.stdout).toContain('Read "Zeit" as the time, "Art" as the op, "Artikel" as the key.')
})

test('the page never replaces the trace', async () => {
  const trace = save('precious.csv', READS)
  expect((await simulate([trace, '--max-staleness', '1s', '--html', trace])).status).toBe(2)
  expect(readFileSync(trace, 'utf8')).toBe(READS)
})

test('the page works offline, shows the figures of the JSON, and its options can be pasted', async (context) => {
  const workload = { keys: 100, readsPerSecond: 10, durationMs: 1_800_000, changesEveryMs: MIXED_VOLATILITY }
  const name = '<img src=x onerror=alert(1)>.csv'
  const file = join(folder, 'report.html')
  const args = ['--max-staleness', '5m', '--target-stale-ratio', '2%', '--html', file, '--json']
  const { policies, recommendation } = JSON.parse(
    (await simulate([save(name, toCsv(generate(workload))), ...args])).stdout,
  )

  const { page, problems } = await openPage(file, context)
  expect(await page.locator('strong').textContent()).toContain(name)
  const loads = await page.locator('tbody td:nth-child(2)').allTextContents()
  expect(loads.slice(0, 6)).toEqual(policies.map((policy) => policy.loads.toLocaleString('en-US')))
  expect(await page.getByRole('img').count()).toBe(3)
  for (const chart of await page.getByRole('img').all()) {
    expect((await chart.boundingBox()).height).toBeGreaterThan(300)
    expect(await chart.textContent()).toContain('learned')
    expect(await chart.innerHTML()).not.toMatch(/NaN|undefined/)
  }
  await page.setViewportSize({ width: 380, height: 700 })
  expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(380)
  expect(problems).toEqual([])

  const pasted = await page.evaluate(`({ ${await page.locator('pre').textContent()} })`)
  expect(pasted).toEqual(recommendation.options)
  const resource = createCache().resource('pasted', { ...pasted, load: (id) => id })
  expect(await resource.get(7)).toBe(7)
})

test.each([
  ['is a folder', [folder]],
  ['--keep-for has no effect unless --policy includes follow', ['-', '--policy', 'heat', '--keep-for', '1h']],
])('says "%s"', async (message, args) => {
  const { status, stdout, stderr } = await simulate([...args, '--max-staleness', '10s'], READS)
  expect({ isOk: status === 0, stdout }).toEqual({ isOk: false, stdout: '' })
  expect(stderr).toContain(message)
})
