// What the fixture's writer and its test have in common.
import calculateSlot from 'cluster-key-slot'
import type { TestServer } from '../support/servers.js'

/** The stored bytes hold deadlines, and are loaded as they are. So everything lasts for decades. */
export const LIFETIME = '36000d'
export const LIFETIME_MS = 36_000 * 86_400_000
export const SESSIONS = { name: 'web', idle: LIFETIME, absolute: LIFETIME } as const
export const ALGORITHMS = ['sliding', 'fixed', 'bucket'] as const
/** A bucket gets its first token back after a third of the lifetime. */
export const LIMITER = { name: 'api', limit: 3, per: LIFETIME } as const
export const LOCKS = { name: 'jobs', ttl: LIFETIME } as const
export const AWKWARD_KEY = 'a:{b} 100%\n é😀'
export const RICH_DATA = {
  at: new Date(5),
  big: 2n ** 70n,
  roles: new Set(['a b\n']),
  prices: new Map([[1, Number.NaN]]),
  bytes: Buffer.from([0, 255]),
}
export const EXPRESS_SESSION = { cookie: { originalMaxAge: null, expires: null, path: '/' }, user: 'eve' }
export const fastifySessionOf = (generation: string) => ({
  cookie: { expires: null, originalMaxAge: null, path: '/' },
  __fastifySessionMetadata: { generation },
  user: 'fay',
})

export const fixtureOf = (kind: string) => new URL(`./fixtures/0.1.0-${kind}.json`, import.meta.url)

/** One key. A string's bytes are spelled in Latin-1, and -1 stands for no expiry. */
interface StoredKey {
  key: string
  expiresAt: number
  string?: string
  zset?: [score: string, member: string][]
  hash?: [field: string, value: string, expiresAt: number][]
}

async function adminFor(server: TestServer, key: string) {
  return (server.kind === 'cluster' ? await server.ownerOf(calculateSlot(key)) : server.nodes[0]!).admin
}

async function readKey(server: TestServer, key: string): Promise<StoredKey> {
  const admin = await adminFor(server, key)
  const stored = { key, expiresAt: await admin.pexpiretime(key) }
  const type = await admin.type(key)
  if (type === 'string') return { ...stored, string: (await admin.getBuffer(key))!.toString('latin1') }
  if (type === 'zset') {
    const members = (await admin.call('zrange', key, 0, -1)) as string[]
    const scores = await admin.zmscore(key, ...members)
    return { ...stored, zset: members.map((member, i) => [scores[i]!, member]) }
  }
  const fields = await admin.hgetall(key)
  const names = Object.keys(fields)
  const expiries = (await admin.call('hpexpiretime', key, 'FIELDS', names.length, ...names)) as number[]
  return { ...stored, hash: names.map((name, i) => [name, fields[name]!, expiries[i]!]) }
}

export async function readKeys(server: TestServer): Promise<StoredKey[]> {
  return Promise.all((await server.keys()).map((key) => readKey(server, key)))
}

export async function loadKeys(server: TestServer, keys: StoredKey[]): Promise<void> {
  for (const { key, expiresAt, string, zset, hash = [] } of keys) {
    const admin = await adminFor(server, key)
    if (string !== undefined) await admin.set(key, Buffer.from(string, 'latin1'))
    if (zset !== undefined) await admin.zadd(key, ...zset.flat())
    for (const [field, value, fieldExpiresAt] of hash) {
      await admin.hset(key, field, value)
      if (fieldExpiresAt > 0) await admin.call('hpexpireat', key, fieldExpiresAt, 'FIELDS', 1, field)
    }
    if (expiresAt > 0) await admin.pexpireat(key, expiresAt)
  }
}
