import type { RedisLink } from '../../redis/link.js'
import { BatchedScript, PatternSpace, readFlag } from '../batched-script.js'
import type { MemorySettings } from '../live-table.js'
import type { Claim, Holders } from './holders.js'
import { ACQUIRE, EXTEND, LEAVE_LINE, RELEASE, RELEASE_LATER, TAKE_TURN } from './scripts.js'
import { WaitingLines } from './waiting.js'

const POLL_MS = { least: 2, most: 64 }

const readNumber = (reply: unknown[], index: number) => Number(reply[index])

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

  const lockKey = (prefix: string, key: string) => `${prefix}l1:${link.escapeKey(key)}`
  const lineKey = (prefix: string, key: string) => `${prefix}q1:${link.escapeKey(key)}`

  function addClaim({ key, owner, ttlMs }: Claim, prefix: string, keys: string[], args: string[]): void {
    keys.push(lockKey(prefix, key))
    args.push(owner, String(ttlMs))
  }

  function addBid(claim: Claim, prefix: string, keys: string[], args: string[]): void {
    if (keys.length === 0) keys.push(`${prefix}t1`)
    addClaim(claim, prefix, keys, args)
    keys.push(lineKey(prefix, claim.key))
  }

  /** A plan for a script that takes one key and the owner. */
  const byOwner = (keyOf: typeof lockKey) => ({
    add({ key, owner }: Claim, prefix: string, keys: string[], args: string[]) {
      keys.push(keyOf(prefix, key))
      args.push(owner)
    },
    read: readFlag,
  })

  const settings = [String(ttlMs)]
  const acquires = new BatchedScript(space, { script: ACQUIRE, settings, add: addBid, read: readNumber })
  const turns = new BatchedScript<[Claim, number], number>(space, {
    script: TAKE_TURN,
    settings,
    add([claim, waitedMs], prefix, keys, args) {
      addBid(claim, prefix, keys, args)
      args.push(String(Math.floor(waitedMs)))
    },
    read: readNumber,
  })
  const leavers = new BatchedScript(space, { script: LEAVE_LINE, ...byOwner(lineKey) })
  const extensions = new BatchedScript(space, { script: EXTEND, add: addClaim, read: readFlag })
  const releases = new BatchedScript(space, { script: RELEASE, ...byOwner(lockKey) })
  const laterReleases = new BatchedScript(space, { script: RELEASE_LATER, add: addClaim, read: readFlag })
  return {
    clock: local.clock,
    lines: new WaitingLines(local),
    acquire: (claim) => acquires.call(claim.key, claim),
    takeTurn: (claim, waitedMs) => turns.call(claim.key, [claim, waitedMs]),
    leaveLine: (claim) => leavers.call(claim.key, claim),
    retryInMs,
    extend: (claim) => extensions.call(claim.key, claim),
    release: (claim, keepMs) =>
      keepMs > 0
        ? laterReleases.call(claim.key, { ...claim, ttlMs: Math.ceil(keepMs) })
        : releases.call(claim.key, claim),
  }
}
