import { type Facts, spell } from './facts.js'

/** Code to paste. `db`, and `cache` or `redis`, stand for your own objects. */
export interface AdviceCode {
  /** For a stalebound cache. */
  stalebound: string
  /** For an ioredis client and no library. */
  redis: string
}

const quoted = (text: string) => `'${JSON.stringify(text).slice(1, -1).replaceAll("'", "\\'")}'`
const lines = (...all: (string | false)[]) => all.filter((line) => line !== false).join('\n')

interface Choice {
  toleranceMs: number
  ttlMs: number
  shortestMs: number
  dropsOnWrite: boolean
}

function forStalebound(facts: Facts, { toleranceMs, ttlMs, dropsOnWrite }: Choice): string {
  const { lagMs, staleIfErrorMs, jitter } = facts
  const jitterText = typeof jitter === 'number' ? `${Number((jitter * 100).toPrecision(12))}%` : jitter
  return lines(
    `const resource = cache.resource(${quoted(facts.name)}, {`,
    `  maxStaleness: '${spell(toleranceMs)}',`,
    lagMs > 0 && `  lag: '${spell(lagMs)}',`,
    ttlMs < toleranceMs - lagMs && `  ttl: '${spell(ttlMs)}',`,
    facts.strategy !== undefined && `  ttl: ${JSON.stringify(facts.strategy)},`,
    jitter !== 'level' && `  jitter: '${jitterText}',`,
    staleIfErrorMs > 0 && `  staleIfError: '${spell(staleIfErrorMs)}',`,
    facts.consistency === 'strong' && "  consistency: 'strong',",
    '  load: (id) => db.find(id),',
    '})',
    'const read = (id) => resource.get(id)',
    dropsOnWrite && 'const update = (id, change) => resource.write(id, () => db.update(id, change))',
  )
}

function forRedis(facts: Facts, { ttlMs, shortestMs, dropsOnWrite }: Choice): string {
  const key = `${quoted(`${facts.name}:`)} + id`
  const spreadMs = ttlMs - shortestMs
  const jitter = spreadMs > 0 ? ` - Math.floor(Math.random() * ${spreadMs})` : ''
  return lines(
    facts.consistency === 'strong' &&
      '// For display only: a load can race the DEL below. Whatever must be right reads db.find(id).',
    'async function read(id) {',
    `  const cached = await redis.get(${key})`,
    '  if (cached !== null) return JSON.parse(cached)',
    '  const startedAt = Date.now()',
    '  const value = await db.find(id)',
    '  // The age counts from the start of the load, and jitter only shortens.',
    `  const ttlMs = ${ttlMs}${jitter} - (Date.now() - startedAt)`,
    `  if (ttlMs > 0) await redis.set(${key}, JSON.stringify(value ?? null), 'PX', ttlMs)`,
    '  return value',
    '}',
    dropsOnWrite &&
      lines(
        'async function update(id, change) {',
        '  await db.update(id, change)',
        `  await redis.del(${key})`,
        '}',
      ),
  )
}

/** @internal */
export function codeFor(facts: Facts, choice: Choice): AdviceCode {
  return { stalebound: forStalebound(facts, choice), redis: forRedis(facts, choice) }
}
