// The two handlers, called as Next.js calls them.
import { randomUUID } from 'node:crypto'
import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import fc from 'fast-check'
import { createCache } from 'stalebound'
import { createCacheHandler, createUseCacheHandler } from 'stalebound/next'
import { redisStore } from 'stalebound/redis'
import { describe, expect, test, vi } from 'vitest'
import { commandCounts, fleetOf, pastTheLag } from '../cache/fleet.js'
import { deferred, eventually, withinMs } from '../cache/source.js'
import { onEachStore } from '../cache/stores.js'
import { startRelay } from '../support/relay.js'
import { startRedis } from '../support/servers.js'

/** Stands for a site's own tag. Sites share none, since all of a process's fills count as joined by tag. */
const OWN = 'its tag'
const PAGE = { kind: 'APP_PAGE' }
const FOREVER = { cacheControl: { revalidate: false as const, expire: undefined } }
const now = () => performance.timeOrigin + performance.now()
const pageOf = (html, tags) => ({ kind: 'APP_PAGE', html, headers: { 'x-next-cache-tags': tags } })
const entryOf = (body, timestamp = now(), more = {}) => ({
  value: new Response(body).body!,
  tags: ['unshared'],
  stale: 300,
  revalidate: 900,
  expire: 9000,
  timestamp,
  ...more,
})

/**
 * Each kind of entry with its instance's tag, read under a path. `seen` is its text, as Next.js would judge it, and `store`
 * is the `set` that may follow in the same request.
 */
const KINDS = {
  async page({ Handler, tag }, key, path = '/a') {
    const handler = new Handler()
    const hit = await handler.get(key, PAGE)
    const isStale =
      hit?.cacheControl.revalidate && now() - hit.lastModified > hit.cacheControl.revalidate * 1000
    const store = (html) => handler.set(key, pageOf(html, `_N_T_${path},${tag}`), FOREVER)
    return { seen: hit ? `${isStale ? 'stale ' : ''}${hit.value.html}` : undefined, store }
  },
  async fetch({ Handler, tag }, key, path = '/a') {
    const handler = new Handler()
    const hit = await handler.get(key, {
      kind: 'FETCH',
      revalidate: 900,
      tags: [tag],
      softTags: [`_N_T_${path}`],
    })
    const store = (body) =>
      handler.set(key, { kind: 'FETCH', data: { body }, revalidate: 900 }, { fetchCache: true, tags: [tag] })
    const isStale = now() - hit?.lastModified > 900_000
    return { seen: hit ? `${isStale ? 'stale ' : ''}${hit.value.data.body}` : undefined, store }
  },
  async useCache({ useCache, tag }, key, path = '/a') {
    const hit = await useCache.get(key, [`_N_T_${path}`])
    const timestamp = now()
    const store = (body) => useCache.set(key, Promise.resolve(entryOf(body, timestamp, { tags: [tag] })))
    return { seen: hit && `${hit.revalidate < 0 ? 'stale ' : ''}${await text(hit.value)}`, store }
  },
}

/** Instances in one namespace. They keep no near copies and no commit window unless told to. */
function site({ onTestFinished }, target, { timeout = '20s', ...shared }: any = {}) {
  const [namespace, tag] = [randomUUID(), randomUUID()]
  return (own = {}) => {
    const store = target.url ? redisStore(target.url, { timeout }) : target
    if (target.url) onTestFinished(() => store.close())
    const options = { store, namespace, near: false, commitWindow: '0s', ...shared, ...own }
    const [Handler, useCache]: any[] = [createCacheHandler(options), createUseCacheHandler(options)]
    const revalidate = (name, durations?) => {
      const tags = [name === OWN ? tag : name]
      return Promise.all([useCache.updateTags(tags, durations), new Handler().revalidateTag(tags, durations)])
    }
    return { tag, Handler, useCache, revalidate, options }
  }
}

onEachStore((targetOf, kind) => {
  /** A memory store serves one instance, so there all three are the same. */
  function setUp(context, options = {}) {
    const join = site(context, targetOf(), options)
    const a = join()
    return kind === 'memory' ? { a, b: a, other: a } : { a, b: join(), other: join() }
  }

  describe.concurrent.each(Object.entries(KINDS))('%s', (name, request) => {
    const seen = async (instance, path?) => (await request(instance, 'k', path)).seen
    const render = async (instance, value) => (await request(instance, 'k')).store(value)

    test.for([OWN, '_N_T_/a'])('is shared until %s is revalidated', async (tag, context) => {
      const { a, b, other } = setUp(context)
      await render(a, 'one')
      await other.revalidate('unrelated')
      expect(await seen(b)).toBe('one')
      await other.revalidate(tag)
      const { seen: after, store } = await request(b, 'k')
      await store('two')
      expect([after, await seen(a)]).toEqual([undefined, 'two'])
    })

    test.for([OWN, '_N_T_/a'])('revalidating %s beats a running render', async (tag, context) => {
      const { a, b, other } = setUp(context)
      const { store } = await request(a, 'k')
      await other.revalidate(tag, { expire: 0 })
      await store('old')
      expect(await seen(b)).toBeUndefined()
    })

    test("is stale until the revalidation's expire, and a running render is too", async (context) => {
      const { a, b, other } = setUp(context)
      const { store } = await request(a, 'k')
      await other.revalidate(OWN, { expire: 3600 })
      await store('old')
      expect(await seen(b)).toBe('stale old')
      await other.revalidate(OWN, { expire: 0.2 })
      await sleep(210)
      expect(await seen(b)).toBeUndefined()
    })

    test('a stale one is fresh after its next render', async (context) => {
      const { a, b, other } = setUp(context)
      await render(a, 'one')
      await other.revalidate(OWN, {})
      await eventually(async () => {
        await render(b, 'two')
        expect(await seen(a)).toBe('two')
      })
    })

    test.for(['Next.js', 'the cache'])(
      'an expiry by %s outlasts a later, milder revalidation',
      async (by, context) => {
        const { a, b, other } = setUp(context)
        await render(a, 'one')
        await (by === 'Next.js' ? other.revalidate(OWN) : createCache(other.options).invalidateTag(a.tag))
        await other.revalidate(OWN, { expire: 3600 })
        expect(await seen(b)).toBeUndefined()
      },
    )

    test('a render in the commit window lasts for one window, and the next one stays', async (context) => {
      const { a, b } = setUp(context, { commitWindow: '2s' })
      await withinMs(2000, async () => {
        await a.revalidate(OWN)
        await render(a, 'early')
      })
      await sleep(2010)
      const { seen: after, store } = await request(b, 'k')
      await store('late')
      await sleep(2010)
      expect([after, await seen(a)]).toEqual([undefined, 'late'])
    })

    test('a slow render does not replace a later one, and one that never ends holds nobody up', async (context) => {
      const { a, b } = setUp(context)
      const slow = await request(a, 'k')
      await sleep(1100)
      await render(b, 'later')
      await slow.store('earlier')
      expect(await seen(a)).toBe('later')
    })

    test('keepFor ends it', async (context) => {
      const { a, b } = setUp(context, { keepFor: '300ms' })
      await render(a, 'one')
      await sleep(310)
      expect(await seen(b)).toBeUndefined()
    })

    if (name !== 'page') {
      test("a path's revalidation reaches what another path loaded, and only under that path", async (context) => {
        const { a, b, other } = setUp(context)
        await render(a, 'one')
        await other.revalidate('_N_T_/b')
        expect([await seen(b, '/c'), await seen(b, '/b')]).toEqual(['one', undefined])
      })
    }

    test('no order of renders and revalidations serves what is out of date as fresh', async (context) => {
      const { a } = setUp(context, { near: true })
      const steps = fc.array(fc.tuple(fc.constantFrom('get', 'set', 'expire', 'stale'), fc.nat()), {
        minLength: 20,
      })
      const property = fc.asyncProperty(steps, async (sequence) => {
        const key = randomUUID()
        const running: (() => Promise<void>)[] = []
        let [version, expiredAt] = [0, 0]
        for (const [step, pick] of sequence) {
          if (step === 'set') await running.splice(pick % (running.length || 1), 1)[0]?.()
          else if (step === 'get') {
            const [{ seen, store }, begun] = [await request(a, key), version]
            if (seen?.startsWith('stale ')) expect(Number(seen.slice(6))).toBeGreaterThanOrEqual(expiredAt)
            else if (seen !== undefined) expect(Number(seen)).toBe(version)
            if (seen === undefined || seen.startsWith('stale ')) running.push(() => store(String(begun)))
          } else {
            version++
            if (step === 'expire') expiredAt = version
            await a.revalidate(OWN, step === 'stale' ? {} : undefined)
          }
        }
      })
      await fc.assert(property, { seed: 16, numRuns: 15 })
    })
  })

  describe.concurrent('the rest', () => {
    test('a page comes back whole, with its lifetime, and each near hit is the same object', async (context) => {
      const { a, b } = setUp(context, { near: true, maxInvalidationLag: '1m' })
      const rscData = Buffer.from([0, 255, 10])
      const page = {
        ...pageOf('<p>é</p>', a.tag),
        rscData,
        segmentData: new Map([['/_tree', rscData]]),
        status: undefined,
      }
      const cacheControl = { revalidate: 60, expire: 600 }
      const writer = new a.Handler()
      await writer.get('k', PAGE)
      await writer.set('k', page, { cacheControl })
      const get = () => new b.Handler().get('k', PAGE)
      expect(await get()).toStrictEqual({
        value: page,
        cacheControl,
        lastModified: expect.closeTo(now(), -5),
      })
      await eventually(async () => expect((await get()).value).toBe((await get()).value))
    })

    test.for([
      ['not found', null],
      ['an image', { kind: 'IMAGE', buffer: Buffer.from('png'), revalidate: 60 }],
    ] as const)('%s is cached', async ([, value], context) => {
      const { a, b } = setUp(context)
      await new a.Handler().set('k', value, { cacheControl: { revalidate: 60 } })
      expect((await new b.Handler().get('k', { kind: value?.kind ?? 'PAGES' })).value).toEqual(value)
    })

    test('the old page that Next.js stores again after a failed render is no newer for it', async (context) => {
      const { a, b, other } = setUp(context)
      await (await KINDS.page(a, 'k')).store('old')
      await other.revalidate(OWN, {})
      const handler = new a.Handler()
      const { value } = await handler.get('k', PAGE)
      await handler.set('k', value, { cacheControl: { revalidate: 30 } })
      expect((await KINDS.page(b, 'k')).seen).toBe('stale old')
    })

    test.for([
      ['with a comma', 'a,b'],
      ['of any length', `_N_T_/${'x'.repeat(3000)}`],
    ])('a tag %s reaches its page', async ([, tag], context) => {
      const { a, b } = setUp(context)
      const handler = new a.Handler()
      await handler.get('k', PAGE)
      await handler.set('k', pageOf('one', `${tag},other`), FOREVER)
      expect((await KINDS.page(b, 'k')).seen).toBe('one')
      await a.revalidate(tag)
      expect((await KINDS.page(b, 'k')).seen).toBeUndefined()
    })

    test.for([undefined, {}])(
      "revalidating with %j drops the application's entries too",
      async (durations, context) => {
        const singleton = randomUUID()
        const { options, revalidate } = site(context, targetOf(), { near: true, singleton })()
        let loads = 0
        const rows = createCache(options).resource('row', {
          maxStaleness: '1h',
          load: () => ++loads,
          tags: () => ['café'],
        })
        await rows.refresh(1)
        await revalidate('caf%C3%A9', durations)
        expect(await rows.get(1)).toBe(2)
      },
    )

    test('a get waits for a pending set, and a stream that breaks is not stored', async (context) => {
      const { useCache } = setUp(context).a
      await useCache.get('k', [])
      const [pending, timestamp] = [deferred<any>(), now()]
      const [setting, getting] = [useCache.set('k', pending.promise), useCache.get('k', [])]
      await sleep(20)
      pending.resolve(entryOf('one', timestamp))
      expect([await text((await getting).value), await setting]).toEqual(['one', undefined])

      const value = new ReadableStream({
        start: (controller) => controller.enqueue(Buffer.from('half')),
        pull: (controller) => controller.error(new Error('The function failed.')),
      })
      await useCache.set('broken', Promise.resolve(entryOf('', now(), { value })))
      await useCache.set('broken', Promise.reject(new Error('The function failed.')))
      expect(await useCache.get('broken', [])).toBeUndefined()
    })
  })

  if (kind === 'memory') return

  test("a miss waits for another instance's render", async (context) => {
    const { a, b } = setUp(context)
    // On a busy machine a turn can run out.
    await eventually(async () => {
      const key = randomUUID()
      const { store } = await KINDS.page(a, key)
      const waiting = KINDS.page(b, key)
      await sleep(100)
      await store('one')
      expect((await waiting).seen).toBe('one')
    })
  })

  test('builds share tags and fetched data, but not pages', async (context) => {
    const joinSite = site(context, targetOf())
    const [a, b, c] = await Promise.all(
      ['old', 'old', 'new'].map(async (build) => {
        const folder = await mkdtemp(join(tmpdir(), 'stalebound-next-'))
        context.onTestFinished(() => rm(folder, { recursive: true }))
        await writeFile(join(folder, 'BUILD_ID'), build)
        const instance = joinSite()
        new instance.Handler({ serverDistDir: join(folder, 'server') })
        return instance
      }),
    )
    for (const name of ['page', 'fetch']) await (await KINDS[name](a, name)).store('one')
    const seenBy = async (each) => [
      (await KINDS.page(each, 'page')).seen,
      (await KINDS.fetch(each, 'fetch')).seen,
    ]
    expect([await seenBy(b), await seenBy(c)]).toEqual([
      ['one', 'one'],
      [undefined, 'one'],
    ])
    await c.revalidate(OWN)
    expect(await seenBy(b)).toEqual([undefined, undefined])
  })
})

describe.concurrent.each(Object.entries(KINDS))('%s, when Redis fails', (_, request) => {
  test('a render is not kept if Redis lost the revalidation that beat it', async (context) => {
    const server = await fleetOf(context).started(startRedis())
    const a = site(context, server)()
    const { store } = await request(a, 'k')
    await a.revalidate(OWN)
    await server.flush()
    await store('old')
    expect((await request(a, 'k')).seen).toBeUndefined()
  })

  test('while it is silent, a render is kept briefly in process, and obeys a revalidation there', async (context) => {
    const { started } = fleetOf(context)
    const relay = await started(startRelay((await started(startRedis())).port))
    const a = site(context, relay, { timeout: '200ms', near: true, maxInvalidationLag: '20s' })()
    relay.silence()
    await (await request(a, 'k')).store('one')
    expect((await request(a, 'k')).seen).toBe('one')
    await a.revalidate(OWN)
    const { seen, store } = await request(a, 'k')
    await a.revalidate(OWN, {})
    await store('two')
    expect([seen, (await request(a, 'k')).seen]).toEqual([undefined, undefined])
  })
})

test("a near hit sends no command, and hears of another instance's revalidation", async (context) => {
  const server = await fleetOf(context).started(startRedis())
  const join = site(context, server, { near: true })
  const [a, b] = [join(), join()]
  await (await KINDS.page(a, 'k')).store('one')
  await eventually(async () => {
    const { info, ...before } = await commandCounts(server.nodes[0].admin)
    for (let i = 0; i < 100; i++) expect((await KINDS.page(b, 'k')).seen).toBe('one')
    expect(await commandCounts(server.nodes[0].admin)).toMatchObject(before)
  })
  await a.revalidate(OWN)
  await pastTheLag()
  expect((await KINDS.page(b, 'k')).seen).toBeUndefined()
})

test('a page that is too large for Redis takes the place of the one before it, uncached', async (context) => {
  const a = site(context, await fleetOf(context).started(startRedis()))()
  for (const html of ['small', 'x'.repeat(9e6)]) await (await KINDS.page(a, 'k')).store(html)
  expect((await KINDS.page(a, 'k')).seen).toBeUndefined()
})

test('a value that cannot be stored fails no request, and is reported once', async (context) => {
  const { Handler } = site(context, await fleetOf(context).started(startRedis()))()
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {})
  context.onTestFinished(() => warn.mockRestore())
  for (const key of ['a', 'b'])
    await new Handler().set(key, { kind: 'PAGES', pageData: { run() {} } }, FOREVER)
  expect(warn.mock.calls.map(([error]: any) => error.code)).toEqual(['INVALID_VALUE'])
})

test.for([createCacheHandler, createUseCacheHandler])('bad options are refused at once', (create: any) => {
  expect(() => create({ namspace: 'a' })).toThrow(/unknown option "namspace". Did you mean "namespace"/)
  expect(() => create({ keepFor: 60 })).toThrow(/Handler: keepFor/)
  expect(() => create({ store: 'redis://localhost' })).toThrow(/store must be/)
})
