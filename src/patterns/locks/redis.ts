// Keys start with sb-lock:NAME:{TAG}:, and the 1 in each is the format version. A Cluster has 16 tags.
//   l1:KEY  A random name for the holder, or - for the rest of a `holdAtLeast`. It expires with the lock.
//   q1:KEY  The line: a row for each of the earliest waiters. It expires soon after one last asked.
//   t1      The last fencing token. It expires a day after that was given.
import type { RedisLink } from '../../redis/link.js'
import type { Script } from '../../redis/script.js'
import type { MemorySettings } from '../live-table.js'
import { PatternSpace, type Plan, readFlag } from '../space.js'
import type { Claim, Holders } from './holders.js'
import { ACQUIRE, EXTEND, LEAVE_LINE, RELEASE, TAKE_TURN } from './scripts.js'
import { WaitingLines } from './waiting.js'

const POLL_MS = { least: 2, most: 64 }
const [TOKEN, LINE, LOCK] = ['t1', 'q1:', 'l1:']

/** A claim's owner, and the time that its verb takes, in whole milliseconds. */
type Step = { readonly owner: string; readonly ms: number }

/**
 * A free lock stands idle until the first in line asks, so that one asks the most often: four times in the
 * time that the line has stood still. Nobody is told by pub/sub, which a Redis user may not be granted.
 */
function retryInMs(_key: string, ahead: number, stillMs: number): number {
  const longestMs = Math.min(Math.max(POLL_MS.least, stillMs / 4) * (ahead + 1), POLL_MS.most)
  return Math.ceil((longestMs * (1 + Math.random())) / 2)
}

export function redisHolders(link: RedisLink, name: string, ttlMs: number, local: MemorySettings): Holders {
  link.warnUnlessNoEviction('locks')
  const space = new PatternSpace(link, 'sb-lock', name)

  /** Lays out the keys and arguments as scripts.ts says. Times are sent only if one is not `usualMs`. */
  function verb<Result>(script: Script, kinds: string[], usualMs: number, read: Plan<Step, Result>['read']) {
    const plan: Plan<Step, Result> = {
      script,
      request(calls, prefix) {
        const keys: string[] = []
        for (const kind of kinds) {
          const start = prefix + kind
          if (kind === TOKEN) keys.push(start)
          else for (const { key } of calls) keys.push(start + link.escapeKey(key))
        }
        const args = [String(usualMs)]
        for (const { input } of calls) args.push(input.owner)
        if (calls.some(({ input }) => input.ms !== usualMs)) {
          for (const { input } of calls) args.push(String(input.ms))
        }
        return [keys, args]
      },
      read,
    }
    return ({ key, owner, ttlMs }: Claim, ms = ttlMs) => space.call(plan, key, { owner, ms: Math.ceil(ms) })
  }

  const readNumber = (reply: unknown[], index: number) => Number(reply[index])
  return {
    clock: local.clock,
    lines: new WaitingLines(local),
    acquire: verb(ACQUIRE, [TOKEN, LINE, LOCK], ttlMs, readNumber),
    takeTurn: verb(TAKE_TURN, [TOKEN, LINE, LOCK], ttlMs, readNumber),
    leaveLine: verb(LEAVE_LINE, [LINE], ttlMs, readFlag),
    retryInMs,
    extend: verb(EXTEND, [LOCK], ttlMs, readFlag),
    release: verb(RELEASE, [LOCK], 0, readFlag),
  }
}
