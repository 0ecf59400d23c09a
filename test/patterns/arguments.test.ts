import { createKeyspace, createLocks, createRateLimiter, createSessions, memoryStore } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { expect, test } from 'vitest'
import { code } from './contracts/backend.js'

const store = memoryStore()
const limiterOptions = { store, name: 'a', limit: 5, per: '1m' }
const keys: any = createKeyspace({ store })
const limiter: any = createRateLimiter(limiterOptions)
const locks: any = createLocks({ store, name: 'a', ttl: '1m' })
const sessions: any = createSessions({ store, name: 'a', idle: '1m', absolute: '1h' })
const ttl = { ttl: '1m' }

test.each<[RegExp, (options: any) => unknown, object]>([
  [/store must be memoryStore/, createLocks, { name: 'a', ttl: '1s' }],
  [/name must be a string/, createLocks, { store, ttl: '1s' }],
  [/has no unit/, createLocks, { store, name: 'a', ttl: 30 }],
  [/Did you mean "prefix"/, createKeyspace, { store, prefx: 'a' }],
  [/prefix must be a string/, createKeyspace, { store, prefix: 1 }],
  [/another clock/, createKeyspace, { store, clock: new ManualClock() }],
  [/another maxEntries/, createRateLimiter, { ...limiterOptions, maxEntries: 5 }],
  [/limit must be a whole number/, createRateLimiter, { ...limiterOptions, limit: 0 }],
  [/limit must be a whole number/, createRateLimiter, { ...limiterOptions, limit: 1e12 + 1 }],
  [/algorithm must be/, createRateLimiter, { ...limiterOptions, algorithm: 'leaky' }],
  [/onStoreError must be/, createRateLimiter, { ...limiterOptions, onStoreError: 'open' }],
  [/idle is longer than absolute/, createSessions, { store, name: 'a', idle: '2h', absolute: '1h' }],
  [/absolute must be a duration/, createSessions, { store, name: 'a', idle: '2h' }],
])('a declaration is refused: %s', (message, create, options) => {
  expect(() => create(options)).toThrow(message)
})

test.each<[RegExp, () => Promise<unknown>]>([
  [/needs an expiry/, () => keys.set('k', 'x')],
  [/needs an expiry/, () => keys.set('k', 'x', { if: 'absent', persist: false })],
  [/needs an expiry/, () => keys.hash('k').increment('f')],
  [/ttl and persist contradict/, () => keys.set('k', 'x', { ...ttl, persist: true })],
  [/no TTL to keep/, () => keys.set('k', 'x', { keepTtl: true, if: 'absent' })],
  [/at least 1ms/, () => keys.set('k', 'x', { ttl: '0s' })],
  [/valid Date/, () => keys.set('k', 'x', { at: Date.now() })],
  [/valid Date/, () => keys.expireAt('k', new Date(Number.NaN))],
  [/year 2200/, () => keys.expireAt('k', new Date(Date.UTC(2200, 0)))],
  [/condition must be/, () => keys.expire('k', '1s', 'gt')],
  [/by must be a whole number/, () => keys.increment('k', { ...ttl, by: 0.5 })],
  [/must be a string, got a number/, () => keys.set('k', 1, ttl)],
  [/value holds half of a surrogate/, () => keys.set('k', '\ud83d', ttl)],
  [/field holds half of a surrogate/, () => keys.get('\ud83d')],
  [/key must be a string.*got undefined/, () => limiter.consume(undefined)],
  [/key must be a string.*got NaN/, () => locks.tryAcquire(Number.NaN)],
  [/signal must be an AbortSignal/, () => locks.acquire('k', { signal: {} })],
  [/must be a function/, () => locks.withLock('k', { wait: '1s' })],
  [/id must be a string/, () => sessions.get(undefined)],
  [/cannot be undefined/, () => sessions.create(undefined)],
  [/value\.save is a function/, () => sessions.create({ save() {} })],
  [/Did you mean "owner"/, () => sessions.create({}, { onwer: 1 })],
  [/owner must be a string/, () => sessions.destroyAll(undefined)],
])('a call rejects, and writes nothing: %s', async (message, call) => {
  await expect(call()).rejects.toThrow(message)
  expect(await keys.ttlMs('k')).toBe('missing')
})

test.each([-1, Number.NaN, 6, 0.5, Infinity, '1', null])('a cost of %s is an error', async (cost) => {
  for (const verb of ['consume', 'peek', 'refund']) {
    await expect(limiter[verb]('k', cost)).rejects.toMatchObject(code('INVALID_OPTION'))
  }
  expect((await limiter.peek('k', 5)).remaining).toBe(5)
})

test.each<[string, number, string, (text: string) => Promise<unknown>]>([
  ['a key', 16_000, 'INVALID_KEY', (text) => keys.set(text, 'x', ttl)],
  ['a field', 16_000, 'INVALID_KEY', (text) => keys.hash('h').set(text, 'x', ttl)],
  ["a limiter's key", 16_000, 'INVALID_KEY', (text) => limiter.consume(text)],
  ["a lock's key", 16_000, 'INVALID_KEY', (text) => locks.acquire(text)],
  ['an owner', 16_000, 'INVALID_KEY', (text) => sessions.create(1, { owner: text })],
  ['a session id', 16_000, 'INVALID_KEY', (text) => sessions.createWithId(text, 1)],
  ['a value', 2 ** 24, 'INVALID_VALUE', (text) => keys.set('large', text, ttl)],
  ["a session's data", 2 ** 24, 'INVALID_VALUE', (text) => sessions.create(text.slice('""'.length))],
])('%s may have %d characters and no more', async (_, length, expected, call) => {
  expect(await call('s'.repeat(length))).toBeTruthy()
  const error: any = await call('s'.repeat(length + 1)).catch((error) => error)
  expect(error.code).toBe(expected)
  expect(error.message).not.toContain('sss')
})

test('the last date that is accepted', async () => {
  expect(await keys.set('late', 'x', { at: new Date(Date.UTC(2200, 0) - 1) })).toBe(true)
})
