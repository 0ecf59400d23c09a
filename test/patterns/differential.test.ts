import fc from 'fast-check'
import { createKeyspace, createRateLimiter, memoryStore } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { connect } from '../support/clients.js'
import { type SingleServer, startRedis } from '../support/servers.js'
import { HOUR, unique } from './contracts/backend.js'

let server: SingleServer
let store: any
beforeAll(async () => {
  server = await startRedis()
  ;({ store } = await connect(server, 'url', { timeout: '20s' }))
})
afterAll(() => store.close().then(server.stop))

const raw = (...words: any[]): Promise<any> =>
  (server.nodes[0]!.admin.call as any)(...words.flat().filter((word) => word !== undefined))

const VERBS = [
  'set',
  'set',
  'set',
  'get',
  'slide',
  'increment',
  'expire',
  'expire',
  'ttlMs',
  'persist',
  'delete',
]
const operations = fc.array(
  fc.record({
    verb: fc.constantFrom(...VERBS),
    key: fc.constantFrom('a', 'b'),
    field: fc.constantFrom(undefined, undefined, 'f', 'f', 'g'),
    value: fc.constantFrom('7', '-2', '', '\ufeff😀\r\n', '1.0'),
    expiry: fc.constantFrom('ttl', 'at', 'past', 'keepTtl', 'persist'),
    hours: fc.integer({ min: 1, max: 3 }),
    only: fc.constantFrom(undefined, undefined, 'absent', 'present'),
    flag: fc.constantFrom(undefined, 'NX', 'XX', 'GT', 'LT'),
  }),
  { minLength: 25, maxLength: 25 },
)

/** Dates may tie. TTLs are two minutes apart, so that the time that a run takes decides no comparison. */
function resolve(operation: any, step: number, start: number) {
  const { verb, expiry, hours, only } = operation
  const ttlMs = hours * HOUR + (step + 1) * 120_000
  const atMs = expiry === 'past' ? 1000 : start + hours * HOUR
  const isDated = expiry === 'at' || expiry === 'past'
  const isBare =
    !isDated && expiry !== 'ttl' && (verb === 'set' || (verb === 'increment' && expiry === 'persist'))
  const option = isBare ? { [expiry]: true } : isDated ? { at: new Date(atMs) } : { ttl: `${ttlMs}ms` }
  return { ...operation, ttlMs, atMs, isDated, option, only: 'keepTtl' in option ? 'present' : only }
}

function throughKeyspace(keys: any, { verb, key, field, value, option, only, flag, hours, ttlMs }: any) {
  const [target, name] = field ? [keys.hash(key), field] : [keys, key]
  if (verb === 'set') return target.set(name, value, { ...option, if: only })
  if (verb === 'slide') return target.get(name, { slide: `${ttlMs}ms` })
  if (verb === 'increment') return target.increment(name, { ...option, by: hours })
  if (verb === 'expire') return target[option.at ? 'expireAt' : 'expire'](name, option.at ?? option.ttl, flag)
  return target[verb](name)
}

async function asRawCommands(prefix: string, operation: any) {
  const { verb, field, value, option, only, flag, hours, ttlMs, atMs, isDated } = operation
  const key = prefix + operation.key
  const perField = async (name: string, ...args: any[]) =>
    field ? (await raw(`h${name}`, key, ...args, 'FIELDS', 1, field))[0] : raw(name, key, ...args)
  const expire = (flag: string) =>
    isDated ? perField('pexpireat', atMs, flag) : perField('pexpire', ttlMs, flag)
  switch (verb) {
    case 'set': {
      const expiry = option.persist
        ? []
        : option.keepTtl
          ? ['KEEPTTL']
          : isDated
            ? ['PXAT', atMs]
            : ['PX', ttlMs]
      const condition = { absent: 'NX', present: 'XX' }[only]
      if (!field) return (await raw('set', key, value, expiry, condition)) === 'OK'
      return (await raw('hsetex', key, condition && `F${condition}`, expiry, 'FIELDS', 1, field, value)) === 1
    }
    case 'get':
      return (await raw(field ? 'hget' : 'get', key, field)) ?? undefined
    case 'slide':
      return (await perField('getex', 'PX', ttlMs)) ?? undefined
    case 'increment': {
      const count = await raw(field ? 'hincrby' : 'incrby', key, field, hours)
      if (!option.persist) await expire('NX')
      return count
    }
    case 'expire':
      return (await expire(flag)) > 0
    case 'ttlMs': {
      const ttl = await perField('pttl')
      return { '-1': 'persistent', '-2': 'missing' }[ttl] ?? ttl
    }
    case 'persist':
      return (await perField('persist')) === 1
    default:
      return (await raw(field ? 'hdel' : 'del', key, field)) === 1
  }
}

function codeOf(error: any): string {
  if (error.message.startsWith('WRONGTYPE')) return 'WRONG_TYPE'
  if (error.message.includes('not an integer')) return 'INVALID_VALUE'
  if (error.code === undefined) throw error
  return error.code
}

test('random operations get the answers of raw commands on Redis 8, from both stores', async () => {
  const property = fc.asyncProperty(operations, async (random) => {
    const start = Date.now()
    const prefix = unique()
    const keyspaces = [
      createKeyspace({ store: memoryStore(), clock: new ManualClock(start) }),
      createKeyspace({ store, prefix: unique() }),
    ]
    for (const [step, operation] of random.entries()) {
      for (const verb of [operation.verb, 'ttlMs', 'get']) {
        const resolved = resolve({ ...operation, verb }, step, start)
        const calls = [
          asRawCommands(prefix, resolved),
          ...keyspaces.map((keys) => throughKeyspace(keys, resolved)),
        ]
        const [expected, ...answers] = await Promise.all(calls.map((call) => call.catch(codeOf)))
        const isSpan = verb === 'ttlMs' && typeof expected === 'number'
        for (const answer of answers) {
          if (isSpan) expect(Math.abs(answer - expected)).toBeLessThan(60_000)
          else expect(answer).toBe(expected)
        }
      }
    }
  })
  await fc.assert(property, { seed: 4, numRuns: 100, endOnFailure: true })
}, 120_000)

test.each(['sliding', 'fixed', 'bucket'] as const)(
  '%s in Lua answers as it does in process',
  async (algorithm) => {
    const calls = fc.array(
      fc.tuple(
        fc.oneof(fc.nat(30), fc.nat(700)),
        fc.constantFrom('consume', 'consume', 'consume', 'consume', 'peek', 'refund'),
        fc.nat(9),
      ),
      { minLength: 60, maxLength: 60 },
    )
    const property = fc.asyncProperty(fc.constantFrom(9, 21, 70), calls, async (limit, calls) => {
      // The real scripts on the real server, with a time of our choosing, far enough ahead that no key expires.
      const clock = new ManualClock(Date.UTC(2100, 0))
      const link = Object.create(store.link, {
        run: {
          value: ({ source }, keys, args) =>
            raw(
              'eval',
              `local redis = { call = redis.call, pcall = function() return { 0, ${clock.now() * 1000} } end }\n${source}`,
              keys.length,
              keys,
              args,
            ),
        },
        warnUnlessNoEviction: { value() {} },
        partitions: { value: ['{0}'] },
        escapeKey: { value: (key) => key },
      })
      const options = { name: unique(), limit, per: '1s', algorithm, clock }
      const inLua = createRateLimiter({ ...options, store: { ...store, link } })
      const inProcess = createRateLimiter({ ...options, store: memoryStore() })
      for (const [pauseMs, verb, cost] of calls) {
        clock.jump(`${pauseMs}ms`)
        expect(await inLua[verb]('k', cost)).toEqual(await inProcess[verb]('k', cost))
      }
    })
    await fc.assert(property, { seed: 4, numRuns: 15, endOnFailure: true })
  },
)
