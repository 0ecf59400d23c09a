// What instances leave in Redis for the commands: the registry of resources, and their own reports. Each is a
// board: a hash of texts, and a sorted set of the times at which those expire.
import type { Counts, DeclaredTerms, Overview } from '../backends/overview.js'
import { channelOf, partitionKeys } from '../backends/redis/protocol.js'
import type { RedisLink } from '../redis/link.js'
import { luaScript } from '../redis/script.js'

/** Of the texts on both boards. A reader skips any other. */
export const BOARD_FORMAT = 1
/** On each board. Past it, those that would expire first go. */
export const MAX_POSTS = 1000
export const REPORT_EVERY_MS = 10_000
export const REPORT_LIFE_MS = 60_000

/** The registry's text for a resource, under its escaped name. */
export interface Registration extends DeclaredTerms {
  readonly format: number
}

/** One resource in a report. `recent` and `oldestAgeMs` are of the report's period. */
export interface ResourceReport extends Omit<Overview, 'terms' | 'counts'> {
  readonly budgetMs: number
  readonly total: Counts
  readonly recent: Counts
}

/** An instance's latest report, under an id of its own. */
export interface Report {
  readonly format: number
  readonly host: string
  readonly pid: number
  readonly periodMs: number
  readonly resources: readonly ResourceReport[]
}

export type Post = readonly [name: string, lifeMs: number, text: string]

export type BoardKeys = readonly [texts: string, expiries: string]

/** Both are in the first partition. No value's key ends like these, since that has a colon after its resource. */
export function boardKeys(link: RedisLink, namespace: string, hashTag: string) {
  const { head } = partitionKeys(channelOf(link.keyPrefix, namespace), hashTag)
  const board = (name: string): BoardKeys => [`${head}:${name}`, `${head}:${name}-expiry`]
  return { registry: board('registry'), reports: board('reports') }
}

/** KEYS: each board's two. ARGV: each board's posts, as one flat list. It needs only commands that the cache does. */
export const POST_SCRIPT = luaScript(`
for board = 1, #ARGV do
  local TEXTS, EXPIRIES = KEYS[2 * board - 1], KEYS[2 * board]
  local posts, texts, expiries = cjson.decode(ARGV[board]), {}, {}
  for i = 1, #posts, 3 do
    local name, lifeMs, text, at = posts[i], posts[i + 1], posts[i + 2], #texts
    texts[at + 1], texts[at + 2], expiries[at + 1], expiries[at + 2] = name, text, whole(now + lifeMs), name
  end
  if #texts > 0 then
    -- Texts whose expiries were evicted would otherwise stay for as long as anybody posts.
    if redis.call('EXISTS', EXPIRIES) == 0 then redis.call('UNLINK', TEXTS) end
    redis.call('ZADD', EXPIRIES, 'GT', unpack(expiries))
    local last = whole(redis.call('ZRANGE', EXPIRIES, '-1', '-1', 'WITHSCORES')[2])
    redis.call('PEXPIREAT', EXPIRIES, last)
    redis.call('HSET', TEXTS, unpack(texts))
    redis.call('PEXPIREAT', TEXTS, last)
    local outdated = #redis.call('ZRANGE', EXPIRIES, '0', whole(now), 'BYSCORE')
    local excess = math.max(outdated, redis.call('ZCARD', EXPIRIES) - ${MAX_POSTS})
    if excess > 0 then
      redis.call('HDEL', TEXTS, unpack(redis.call('ZRANGE', EXPIRIES, '0', whole(excess - 1))))
      redis.call('ZREMRANGEBYRANK', EXPIRIES, '0', whole(excess - 1))
    end
  end
end
`)
