import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Cluster } from 'ioredis'
import {
  createCache,
  createFeed,
  createKeyspace,
  createLocks,
  createRateLimiter,
  createSessions,
} from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { audit } from '../../src/audit/index.js'
import { Throttle } from '../../src/audit/throttle.js'
import { parseUrl } from '../../src/redis/dialers/url.js'
import { ManualClock } from '../../src/time/manual-clock.js'
import { openPage } from '../support/browser.js'
import { stalebound } from '../support/cli.js'
import { startRelay } from '../support/relay.js'
import { availableFlavors, HOST, startCluster, startRedis, until } from '../support/servers.js'
import { between, brief, HOUR, MINUTE, SECOND, times } from './keyspaces.js'

const PASSWORD = 'hunter-two'
const folder = mkdtempSync(join(tmpdir(), 'stalebound-audit-'))
let server
let cluster
let admin

beforeAll(async () => {
  ;[server, cluster] = await Promise.all([startRedis(), startCluster()])
  admin = server.nodes[0].admin
})
beforeEach(() => Promise.all([server.flush(), cluster.flush()]))
afterAll(async () => {
  await Promise.all([server?.stop(), cluster?.stop()])
  rmSync(folder, { recursive: true })
})

const run = (url: string, options = {}) =>
  audit(parseUrl(url, undefined), { keysPerSecond: Infinity, timeoutMs: 20_000, ...options })

async function plant(client) {
  // Late in one bar of the page's forecast, so that it is still in that bar if the audit starts a minute on.
  const cliffAt = Date.now() + 1875 * SECOND
  await Promise.all([
    ...times(1500, (i) => client.set(`user:${i}:cart`, 'private value', 'PX', between(HOUR, 2 * HOUR))),
    ...times(600, (i) => client.set(`price:${i}`, 'x', 'PXAT', cliffAt)),
    ...times(12, (i) => client.hset(`profile:${i}`, 'name', 'x')),
    ...times(3, (i) => client.set(`quote:${i}`, 'x', 'EXAT', Date.now())),
  ])
  return cliffAt
}
const PLANTED = ['no-ttl profile:* 12', 'unit-mistake quote:* 3', 'expiry-cliff price:* 600']

async function userWith(rules: string) {
  await admin.call('acl', 'setuser', 'auditor', 'reset', 'on', `>${PASSWORD}`, ...rules.split(' '))
  return `redis://auditor:${PASSWORD}@${HOST}:${server.port}`
}

test('finds the planted faults, and sends nothing that writes or reads a value', async () => {
  const cliffAt = await plant(admin)
  await admin.config('RESETSTAT')
  const result = await run(server.url)
  const sent = [...(await admin.info('commandstats')).matchAll(/cmdstat_([^:]+)/g)].map(([, name]) => name)
  expect(sent.sort()).toEqual(['cluster|slots', 'config|resetstat', 'info', 'memory|usage', 'pttl', 'scan'])
  expect(brief(result.findings)).toEqual(PLANTED)
  expect(result).toMatchObject({ scanned: 2115, skipped: [], passed: ['eviction-policy'] })
  expect(Math.abs(Date.parse(result.findings[2]!.at!) - cliffAt)).toBeLessThan(5000)
  const sizes = await Promise.all(times(1500, (i) => admin.memory('USAGE', `user:${i}:cart`)))
  expect(result.patterns[0]).toMatchObject({
    pattern: 'user:*:cart',
    keys: 1500,
    bytes: sizes.reduce((a, b) => a + b),
  })
})

test('covers every primary of a Cluster', async () => {
  const client = new Cluster([{ host: HOST, port: cluster.port }])
  onTestFinished(() => client.disconnect())
  await plant(client)
  const result = await run(cluster.url)
  expect(brief(result.findings)).toEqual(PLANTED)
  expect(result).toMatchObject({ primaries: 3, scanned: 2115, skipped: [] })
})

test('reads the eviction policy on each flavor of server', async () => {
  for (const flavor of await availableFlavors()) {
    const other = await startRedis({
      flavor,
      args: ['--maxmemory', '50mb', '--maxmemory-policy', 'volatile-lru'],
    })
    onTestFinished(() => other.stop())
    await other.nodes[0]!.admin.set('lock:1', 'x', 'PX', HOUR)
    expect(brief((await run(other.url)).findings)).toEqual(['eviction-policy lock:* 1'])
  }
})

test.each(['server', 'cluster'])('our own cache and patterns give no finding on a %s', async (kind) => {
  const { url, keys } = kind === 'server' ? server : cluster
  const policy = {
    resources: {
      product: { maxStaleness: '1h', staleIfError: '5m' },
      stock: { maxStaleness: '2s', consistency: 'strong' as const },
      rating: { maxStaleness: '10m', lag: '9m' },
    },
  }
  const store = redisStore(url, { timeout: '20s' })
  const cache = createCache({ store, namespace: 'shop', policy })
  onTestFinished(() => cache.close().then(() => store.close()))
  const products = cache.resource('product', { load: (id: number) => id, tags: (id) => [`shelf:${id % 5}`] })
  const stock = cache.resource('stock', { load: (id: number) => id })
  const sessions = createSessions({ store, name: 'web', idle: '30m', absolute: '12h' })
  const limiter = createRateLimiter({ store, name: 'api', limit: 5, per: '10m' })
  const lock = await createLocks({ store, name: 'reports', ttl: '5m' }).tryAcquire('daily')
  await createKeyspace({ store, prefix: 'tmp:' }).increment('visits', { ttl: '1h' })
  const ids = await Promise.all(times(600, (i) => sessions.create({}, { owner: `user:${i}` })))
  await Promise.all(times(600, (i) => limiter.consume(`user:${i}`)))
  // A stalled machine can lose a batch its leases, and then it is loaded again.
  await until('the entries are stored', async () => {
    await products.getMany(times(3000, (i) => i))
    return (await keys()).length > 4200
  })
  await cache.resource('rating', { load: (id: number) => id }).invalidate(1)
  await cache.invalidateTag('shelf:1')

  let isBusy = true
  const traffic = (async () => {
    while (isBusy)
      await Promise.all([sessions.get(ids[0]!), lock!.extend(), products.write(1, () => {}), stock.get(2)])
  })()
  const result = await stock.write(1, () => run(url, { policy, watchMs: 300 }))
  isBusy = false
  await traffic
  expect(result).toMatchObject({ findings: [], skipped: [] })
  expect(result.passed).toHaveLength(6)
  expect(result.patterns[0]).toMatchObject({ pattern: 'sb:shop:{*}:product:*', resource: 'product' })

  const stricter = await run(url, { policy: { resources: { product: { maxStaleness: '1m' } } } })
  expect(stricter.findings).toMatchObject([{ rule: 'over-budget', pattern: 'sb:shop:{*}:product:*' }])
})

test('on a shared server, the policy holds for one cache only', async () => {
  for (const [keyPrefix, namespace, maxStaleness] of [
    ['', 'shop', '2m'],
    ['', 'blog', '1h'],
    ['staging:', 'shop', '1h'],
  ] as const) {
    const store = redisStore(server.url, { timeout: '20s', ...(keyPrefix && { keyPrefix }) })
    const cache = createCache({ store, namespace })
    await cache.resource('product', { maxStaleness, load: (id: number) => id }).set(1, 1)
    await cache.close().then(() => store.close())
  }
  const policy = { resources: { product: { maxStaleness: '1m' } } }
  const unsure = await run(server.url, { policy })
  expect(unsure).toMatchObject({ findings: [], skipped: [{ rule: 'over-budget' }] })
  expect(unsure.skipped[0]!.reason).toContain("--namespace shop --key-prefix '', or")

  const file = join(folder, 'shared.json')
  writeFileSync(file, JSON.stringify(policy))
  const flags = ['--policy', file, '--namespace', 'shop', '--key-prefix', '', '--json', '--timeout', '20s']
  const { findings, skipped } = JSON.parse((await stalebound(['audit', server.url, ...flags])).stdout)
  expect([brief(findings), skipped]).toEqual([['over-budget sb:shop:{*}:product:* 1'], []])
  expect(brief((await run(server.url, { policy, namespace: 'blog' })).findings)).toEqual([
    'over-budget sb:blog:{*}:product:* 1',
  ])
  expect((await run(server.url, { policy, namespace: 'shpo' })).passed).not.toContain('over-budget')
}, 60_000)

test.each(['server', 'cluster'])('entries that follow a feed are not over budget on a %s', async (kind) => {
  const { url, keys } = kind === 'server' ? server : cluster
  const store = redisStore(url, { timeout: '20s' })
  const cache = createCache({ store, namespace: 'shop' })
  onTestFinished(() => cache.close().then(() => store.close()))
  const feed = createFeed({ changesSince: () => ({ source: 'shop', cursor: '0', changes: [] }) })
  const load = (id: number) => id
  const products = cache.resource('product', {
    maxStaleness: '1s',
    follows: feed.rows('products', 'id'),
    load,
  })
  await until('the entries are stored', async () => {
    await products.getMany(times(600, (i) => i))
    await feed.sync()
    await products.getMany(times(600, (i) => i))
    return (await keys()).length > 600
  })
  const under = (product, more = {}) =>
    run(url, { policy: { resources: { product: { maxStaleness: '1s', ...product }, ...more } } })

  const plain = await run(url, { watchMs: 300 })
  expect(plain).toMatchObject({ findings: [], skipped: [] })
  expect(plain.patterns[0]!.ttl!.maxMs).toBeGreaterThan(5 * MINUTE)
  expect(await under({})).toMatchObject({
    findings: [],
    skipped: [{ reason: expect.stringContaining('keepFor') }],
  })
  expect(await under({ keepFor: '10m' })).toMatchObject({ findings: [], skipped: [] })
  expect((await under({ keepFor: '1m' })).findings).toMatchObject([
    { message: expect.stringContaining('keepFor') },
  ])

  await cache.resource('page', { maxStaleness: '1d', load }).set(1, 1)
  expect(brief((await under({}, { page: { maxStaleness: '1m' } })).findings)).toEqual([
    'over-budget sb:shop:{*}:page:* 1',
  ])
})

test('--watch finds the TTLs that keep being extended, except those meant to slide', async () => {
  await Promise.all(times(200, (i) => admin.set(`page:${i}`, 'x', 'PX', between(HOUR, 2 * HOUR))))
  const sliding = ['page:7', 'session:abc123', 'heartbeat:1']
  await Promise.all(sliding.map((key) => admin.set(key, 'x', 'PX', HOUR)))
  let ttlMs = HOUR
  // Extended after each round of the watch, however slowly the machine runs.
  const onProgress = () => {
    ttlMs += MINUTE
    for (const key of sliding) void admin.pexpire(key, ttlMs)
  }
  const result = await run(server.url, { watchMs: 400, onProgress, policy: { sliding: ['heartbeat:*'] } })
  expect(brief(result.findings)).toEqual(['ttl-extended page:* 1'])
})

describe('with a restricted user', () => {
  test('SCAN and PTTL are enough, and what could not run is skipped, not passed', async () => {
    await plant(admin)
    const result = await run(await userWith('%R~* +scan +pttl'))
    expect(brief(result.findings)).toEqual(PLANTED)
    expect(result.skipped.map(({ rule }) => rule)).toEqual(['eviction-policy', 'memory', 'coverage'])
    expect(result.passed).toEqual([])
    expect(result.patterns[0]!.bytes).toBeNull()
  })

  test('keys that the ACL hides are reported as a gap', async () => {
    await plant(admin)
    const result = await run(await userWith('%R~user:* +@all'))
    expect(result).toMatchObject({ scanned: 1500, skipped: [{ reason: expect.stringContaining('615') }] })
  })

  test.each([
    ['%R~* +pttl', 'needs SCAN'],
    ['%R~* +scan', 'needs PTTL'],
    ['+scan +pttl', 'hides every TTL'],
  ])('%s is refused', async (rules, words) => {
    await admin.set('a', 'x')
    await expect(run(await userWith(rules))).rejects.toThrow(words)
  })
})

test('other databases are named, and audited when the URL says so', async () => {
  await admin.multi().set('a:1', 'x').move('a:1', 3).exec()
  expect((await run(server.url)).skipped).toMatchObject([{ reason: expect.stringContaining('/3') }])
  expect(brief((await run(`${server.url}/3`)).findings)).toEqual(['no-ttl a:* 1'])
  await expect(run(`${server.url}/99`)).rejects.toThrow('DB index is out of range')
})

test('a server that is silent or gone gives one line', async () => {
  const relay = await startRelay(server.port)
  relay.silence()
  await expect(run(relay.url, { timeoutMs: 200 })).rejects.toThrow(
    /^Cannot audit [\d.:]+\. No answer within 200ms\..*$/,
  )
  await relay.stop()
  await expect(run(relay.url)).rejects.toThrow(/^Cannot audit [\d.:]+\. .*ECONNREFUSED.*$/)
})

test('a connection lost during the scan is an error, not a short report', async () => {
  await plant(admin)
  const relay = await startRelay(server.port)
  onTestFinished(() => relay.stop())
  await expect(run(relay.url, { onProgress: () => relay.cut() })).rejects.toThrow(/^Cannot audit/)
})

test('the throttle keeps to its rate, and saves up no burst', async () => {
  const clock = new ManualClock(0)
  const throttle = new Throttle(clock, 1000)
  await clock.advance('1m')
  let keys = 0
  void (async () => {
    for (; keys < 5000; keys += throttle.batch) await throttle.pass(throttle.batch)
  })()
  await clock.advance('1s')
  expect(keys).toBeGreaterThanOrEqual(1000)
  expect(keys).toBeLessThanOrEqual(1100)
})

describe('the command', { timeout: 120_000 }, () => {
  const patient = ['--timeout', '20s']

  test('keeps hostile keys as text and secrets to itself, in the terminal and on the page', async (context) => {
    await plant(admin)
    const markup = '<img src=x onerror=alert()>'
    const keys = [
      markup,
      'bell:\u001b[2J\u0007',
      'session:Zq8xT3kLm9Vb2Rw7',
      Buffer.from('blob:\xff\xfe', 'latin1'),
    ]
    await Promise.all(keys.map((key) => admin.set(key, 'x')))
    const file = join(folder, 'audit.html')
    const { status, stdout, stderr } = await stalebound([
      'audit',
      await userWith('%R~* +@all'),
      '--show-names',
      '--html',
      file,
      ...patient,
    ])
    expect([status, stderr]).toEqual([1, ''])
    expect(stdout).toMatch(/user:\*:cart +1,500/)
    expect(stdout).toContain('no-ttl  blob:*  (1 key)')
    expect(stdout).not.toContain('\u001b')

    const { page, problems } = await openPage(file, context)
    expect(await page.locator('code').allTextContents()).toContain(markup)
    expect(await page.locator('svg text').allTextContents()).toEqual(expect.arrayContaining(['10m', '1h']))
    expect(await page.locator('img').count()).toBe(0)
    expect(await page.locator('svg rect[fill="#e5484d"] title').allTextContents()).toEqual([
      expect.stringContaining('600 keys'),
    ])
    expect(stdout + (await page.content())).not.toMatch(/hunter|Zq8x|private value/)
    expect(problems).toEqual([])
  })

  test('exits with 0 on a healthy server, over TLS, with a policy and the password from the environment', async () => {
    const secure = await startRedis({ tls: true, args: ['--requirepass', PASSWORD] })
    onTestFinished(() => secure.stop())
    await secure.nodes[0]!.admin.multi().set('config:flags', 'x').set('product:1', 'x', 'EX', 50).exec()
    writeFileSync(join(folder, 'ca.pem'), secure.ca!)
    const flags = [
      '--tls-ca',
      join(folder, 'ca.pem'),
      '--policy',
      'examples/policy.yaml',
      '--json',
      ...patient,
    ]
    const { status, stdout } = await stalebound(['audit', secure.url, ...flags], {
      env: { REDISCLI_AUTH: PASSWORD },
    })
    expect(JSON.parse(stdout)).toMatchObject({ scanned: 2, findings: [], skipped: [] })
    expect(status).toBe(0)
    await expect(run(secure.url)).rejects.toThrow(/--tls-ca.*--tls-insecure/)
    const withPassword = secure.url.replace('//', `//:${PASSWORD}@`)
    for (const args of [
      [withPassword, '--tls-insecure'],
      [`${withPassword.replace('rediss', 'valkeys')}?ssl_cert_reqs=none&family=0&protocol=3`],
    ]) {
      const { stdout } = await stalebound(['audit', ...args, '--json', ...patient])
      expect(JSON.parse(stdout).scanned).toBe(2)
    }
    await expect(run(secure.url.replace('rediss', 'redis'))).rejects.toThrow('use rediss://')
  })

  test('refuses, before it scans, a page that would replace the policy or is a folder', async () => {
    const policy = join(folder, 'policy.yaml')
    writeFileSync(policy, 'permanent: []')
    const writingTo = (page) => stalebound(['audit', server.url, '--policy', policy, '--html', page])
    expect(await Promise.all([policy, folder].map(writingTo))).toEqual([
      { status: 2, stdout: '', stderr: expect.stringContaining('--html names the policy file') },
      { status: 2, stdout: '', stderr: expect.stringContaining('--html names a folder') },
    ])
    expect(readFileSync(policy, 'utf8')).toBe('permanent: []')
  })

  test('gives one line for a wrong password, without the password', async () => {
    const url = (await userWith('%R~* +@all')).replace(PASSWORD, 'hunter-three')
    const { status, stdout, stderr } = await stalebound(['audit', url, ...patient])
    expect([status, stdout]).toEqual([2, ''])
    expect(stderr).toMatch(/^stalebound: Cannot audit .*refused the user name or password.*\n$/)
    expect(stderr).not.toContain('hunter')
  })
})
