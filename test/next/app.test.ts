import { randomUUID } from 'node:crypto'
import { readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { createCache } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { pastTheLag } from '../cache/fleet.js'
import { eventually } from '../cache/source.js'
import { launchBrowser } from '../support/browser.js'
import { startRelay } from '../support/relay.js'
import { startRedis } from '../support/servers.js'
import { copyApp, EXAMPLE } from './app.js'
import { startSource } from './source.js'

const FIXTURES = fileURLToPath(new URL('fixtures', import.meta.url))
const KINDS = ['use-cache', 'fetch', 'unstable-cache', 'page', 'route']

const running: { stop(): Promise<unknown> }[] = []
const started = async (start) => running[running.push(await start) - 1] as any
/** With a deployment's id, every build has the same BUILD_ID. */
const envOf = ({ url }, id = 'first') => ({ SOURCE_URL: source.url, REDIS_URL: url, NEXT_DEPLOYMENT_ID: id })
let app, source, redis, relay, a, b, worker, keysAfterBuild

beforeAll(async () => {
  source = await started(startSource())
  redis = await started(startRedis())
  relay = await started(startRelay(redis.port))
  app = await copyApp(EXAMPLE, FIXTURES)
  await app.build(envOf(redis))
  keysAfterBuild = await redis.nodes[0].admin.dbsize()
  a = await started(app.serve('start', envOf(redis)))
  b = await started(app.serve('start', envOf(relay)))
  const store = redisStore(redis.url, { timeout: '20s' })
  running.push({ stop: store.close })
  worker = createCache({ store, namespace: 'shop', near: false })
  // Loading a route's code blocks its process for long enough to end a turn.
  for (const kind of [...KINDS, 'isr']) await Promise.all([a, b].map((each) => read(each, `/${kind}/warm`)))
}, 240_000)

afterAll(async () => {
  for (const each of running.reverse()) await each.stop()
  await app?.remove()
})

async function ask(instance, path) {
  const response = await fetch(instance.url + path)
  const text = await response.text()
  return { status: response.status, text, cache: response.headers.get('x-nextjs-cache') }
}

async function read(instance, path) {
  const { status, text } = await ask(instance, path)
  expect(status, instance.output().slice(-2000)).toBe(200)
  return Number(/version (\d+)/.exec(text)?.[1])
}

async function askToRevalidate(instance, what) {
  const response = await fetch(`${instance.url}/revalidate`, { method: 'POST', body: JSON.stringify(what) })
  expect(response.status).toBe(200)
}

/** Next.js answers before its handlers have finished, so this waits for the mark. */
async function revalidate(instance, what) {
  const before = await worker.storeTime()
  await askToRevalidate(instance, what)
  const tags = [what.tag ?? `_N_T_${what.path}`]
  await eventually(async () =>
    expect((await worker.tagHistory(tags))[0].invalidatedAt).toBeGreaterThan(before),
  )
  await pastTheLag()
}

/** A new key, read on both instances until neither asks the source. */
async function cachedOnBoth(kind, id: string = randomUUID()) {
  const [path, key] = [`/${kind}/${id}`, source.of(id)]
  await eventually(async () => {
    const before = key.reads
    await Promise.all([read(a, path), read(b, path)])
    expect(key.reads).toBe(before)
  })
  return { id, path, key }
}

test('the build does not touch Redis', () => expect(keysAfterBuild).toBe(0))

describe.concurrent.each(KINDS)('%s', (kind) => {
  test('one instance serves what the other loaded', async () => {
    const id = randomUUID()
    expect(await read(a, `/${kind}/${id}`)).toBe(1)
    source.of(id).version++
    await pastTheLag()
    expect([await read(b, `/${kind}/${id}`), source.of(id).reads]).toEqual([1, 1])
  })

  test.for(['tag', 'path'])('revalidating its %s reaches both instances', async (by) => {
    const { id, path, key } = await cachedOnBoth(kind)
    const other = await cachedOnBoth(kind)
    key.version = other.key.version = 2
    await revalidate(a, by === 'tag' ? { tag: id } : { path })
    expect([await read(b, path), await read(a, path), await read(b, other.path)]).toEqual([2, 2, 1])
  })

  test.for(['tag', 'path'])("revalidating its %s beats the other instance's running render", async (by) => {
    const id = randomUUID()
    const path = `/${kind}/${id}`
    const { reached, release } = source.hold(id)
    const rendering = read(a, path)
    await reached
    source.of(id).version++
    await revalidate(b, by === 'tag' ? { tag: id } : { path })
    release()
    await rendering
    await pastTheLag()
    expect([await read(a, path), await read(b, path)]).toEqual([2, 2])
  })

  test("with the profile 'max', the old value is served while the new one loads", async () => {
    const { id, path, key } = await cachedOnBoth(kind)
    key.version++
    await revalidate(a, { tag: id, profile: 'max' })
    const { reached, release } = source.hold(id)
    expect(await read(b, path)).toBe(1)
    await reached
    release()
    await eventually(async () => expect([await read(a, path), await read(b, path)]).toEqual([2, 2]))
  })
})

describe.concurrent('pages', () => {
  test('those that the build prerendered obey a later revalidation', async () => {
    expect(source.of('built').reads).toBeGreaterThan(0)
    source.of('built').version++
    await revalidate(a, { tag: 'built' })
    expect([await read(b, '/page/built'), await read(b, '/route/built')]).toEqual([2, 2])
    await eventually(async () => expect((await ask(a, '/page/built')).cache).toBe('HIT'))
  })

  test('one that joins a fill from before the revalidation is not kept', async () => {
    const id = randomUUID()
    const { reached, release } = source.hold(id)
    const filling = read(a, `/use-cache/${id}`)
    await reached
    source.of(id).version++
    await revalidate(b, { tag: id })
    // The commit window would drop the page anyway.
    await sleep(2500)
    const joining = read(a, `/route/${id}`)
    await sleep(500)
    release()
    await Promise.all([filling, joining])
    await pastTheLag()
    expect(await read(b, `/route/${id}`)).toBe(2)
  })

  test("a route's empty shell still serves new paths after a revalidation, without the build's data", async () => {
    source.of('layout').version++
    await revalidate(a, { tag: 'layout' })
    for (const instance of [a, b]) expect(await read(instance, `/nested/${randomUUID()}`)).toBe(2)
  })

  test("a worker's invalidateTag expires them", async () => {
    const { id, path, key } = await cachedOnBoth('page')
    key.version++
    await worker.invalidateTag(id)
    await pastTheLag()
    expect(await read(a, path)).toBe(2)
  })

  test('the Pages Router keeps to revalidate, and regenerates on demand', async () => {
    const brief = source.of('brief')
    await read(a, '/isr/brief')
    brief.version++
    await sleep(1100)
    expect(await ask(b, '/isr/brief')).toMatchObject({
      cache: 'STALE',
      text: expect.stringContaining('version 1'),
    })
    await eventually(async () => expect(await read(a, '/isr/brief')).toBe(2))

    const { path, key } = await cachedOnBoth('isr')
    key.version++
    expect((await ask(a, `/api/regenerate?path=${path}`)).status).toBe(200)
    await pastTheLag()
    expect([await read(b, path), (await ask(b, path)).cache]).toEqual([2, 'HIT'])
  })

  test('the Pages Router serves its fallback for a new path', async () => {
    expect((await ask(a, `/fallback/${randomUUID()}`)).text).toContain('<p>Loading</p>')
  })

  test('a render that fails holds up no other instance, and is not cached', async () => {
    const id = randomUUID()
    source.of(id).isFailing = true
    expect((await ask(a, `/route/${id}`)).status).toBe(500)
    source.of(id).isFailing = false
    expect([await read(b, `/route/${id}`), await read(a, `/route/${id}`)]).toEqual([1, 1])
  })
})

test('in a browser, a link opens a page that the other instance rendered, and an action updates both', async (context) => {
  for (const path of ['/', '/products/kettle']) await ask(b, path)
  const page = await (await launchBrowser(context)).newPage()
  const problems: string[] = []
  page.on('pageerror', (error) => problems.push(error.message))
  page.on('response', (response) => response.ok() || problems.push(response.url()))
  await page.goto(a.url, { waitUntil: 'networkidle' })
  page.on('load', () => problems.push('The page was loaded anew.'))

  await page.getByText('kettle: €30').click()
  await page.getByRole('status').getByText('€30').waitFor()
  await page.getByLabel('New price').fill('25')
  await page.getByText('Save').click()
  await page.getByRole('status').getByText('€25').waitFor()
  await page.getByText('All products').click()
  await page.getByText('kettle: €25').waitFor()
  expect(problems).toEqual([])

  await pastTheLag()
  expect((await ask(b, '/')).text).toContain('kettle: €25')
  expect((await ask(b, '/products/kettle')).text).toContain('€25')
})

test('another build gets the tags and the fetched data, but not the pages', async (context) => {
  const next = await copyApp(EXAMPLE, FIXTURES)
  context.onTestFinished(next.remove)
  await next.build(envOf(redis, 'second'))
  const c = await next.serve('start', envOf(redis, 'second'))
  context.onTestFinished(c.stop)

  const [page, data] = [await cachedOnBoth('page'), await cachedOnBoth('fetch')]
  page.key.version = data.key.version = 2
  expect([await read(c, page.path), await read(a, page.path), await read(c, data.path)]).toEqual([2, 1, 1])
  page.key.version = 3
  await revalidate(c, { tag: page.id })
  expect([await read(a, page.path), await read(c, page.path)]).toEqual([3, 3])
}, 240_000)

test('a silent Redis fails no request, and gets the revalidations that it missed', async () => {
  const cached = await Promise.all(KINDS.map((kind) => cachedOnBoth(kind)))
  const readAll = (instance) => Promise.all(cached.map(({ path }) => read(instance, path)))
  relay.silence()
  for (const { key } of cached) key.version++
  await Promise.all(cached.map(({ id }) => askToRevalidate(b, { tag: id })))
  await pastTheLag()
  expect(await readAll(b)).toEqual(KINDS.map(() => 2))
  relay.cut()
  relay.resume()
  await eventually(async () => expect(await readAll(a)).toEqual(KINDS.map(() => 2)))
})

test('under next dev, a save changes what a resource gives', async (context) => {
  const copy = await copyApp(EXAMPLE)
  context.onTestFinished(copy.remove)
  const dev = await copy.serve('dev', { REDIS_URL: redis.url })
  context.onTestFinished(dev.stop)
  expect((await ask(dev, '/products/teapot')).text).toContain('€18')
  const file = join(copy.folder, 'lib/prices.js')
  await writeFile(file, (await readFile(file, 'utf8')).replace('`€', '`EUR '))
  await eventually(async () => expect((await ask(dev, '/products/teapot')).text).toContain('EUR 18'))
  expect(dev.output()).not.toMatch(/Error|StaleboundWarning/)
})

test('a dead Redis fails no request', async () => {
  const cached = await Promise.all(KINDS.map((kind) => cachedOnBoth(kind)))
  await redis.nodes[0].kill()
  for (const { key } of cached) key.version++
  await askToRevalidate(a, { tag: cached[0].id, profile: 'max' })
  await pastTheLag()
  expect(await Promise.all(cached.map(({ path }) => read(a, path)))).toEqual(KINDS.map(() => 2))
  expect((await ask(a, '/products/teapot')).text).toContain('€18')
})
