import type { RedisLink } from '../redis/link.js'
import type { Script } from '../redis/script.js'
import { randomText } from './secrets.js'

const MAX_RECEIPT_MS = 300_000

export interface GuardedScript extends Script {
  /** The same work without a receipt, for a link that never resends. */
  readonly unguarded?: Script
}

/**
 * Makes a script safe to resend: a second run changes nothing, and gives the first run's answer. It must be
 * run by `Receipts`, which adds one key and two arguments that the body does not see.
 */
export function once(body: string): GuardedScript {
  return {
    unguarded: { source: body },
    source: `
local receiptKey = table.remove(KEYS)
local receiptMs = table.remove(ARGV)
local turn = tonumber(table.remove(ARGV))
local receipt = redis.call('GET', receiptKey)
if receipt then
  local lastTurn, lastAnswer = cmsgpack.unpack(receipt)
  if lastTurn >= turn then return lastAnswer end
end

local function work()
${body}
end

local answer = work()
-- A full server refuses this only if the work wrote nothing, and then no receipt is needed.
redis.pcall('SET', receiptKey, cmsgpack.pack(turn, answer), 'PX', receiptMs)
return answer`,
  }
}

/** Carries one command at a time, so Redis need only remember the answer to its latest turn. */
interface Lane {
  readonly name: string
  turn: number
}

/** Runs scripts made by `once`. Receipts grow with the commands in flight, not with the commands sent. */
export class Receipts {
  private static readonly byLink = new WeakMap<RedisLink, Receipts>()
  private readonly idleLanes: Lane[] = []

  private constructor(private readonly link: RedisLink) {}

  /** One per store, so that a pattern declared anew for each request leaves no more receipts. */
  static of(link: RedisLink): Receipts {
    const receipts = Receipts.byLink.get(link) ?? new Receipts(link)
    Receipts.byLink.set(link, receipts)
    return receipts
  }

  /**
   * `prefix` puts the receipt in the slot of `keys`; both arrays are taken over. The receipt outlasts the
   * caller's wait and, up to five minutes, the `effectMs` for which a second run could do harm.
   */
  run(script: GuardedScript, prefix: string, keys: string[], args: string[], effectMs: number) {
    const { link } = this
    // On a Cluster the receipt's key also makes a script wait out a slot that is half moved.
    const needsReceipt = link.partitions?.length !== 1
    if (script.unguarded && !needsReceipt) return link.run(script.unguarded, keys, args)
    return this.runGuarded(script, prefix, keys, args, effectMs)
  }

  private async runGuarded(script: Script, prefix: string, keys: string[], args: string[], effectMs: number) {
    const lane = this.idleLanes.pop() ?? { name: randomText(9), turn: 0 }
    const receiptMs = Math.max(2 * this.link.timeoutMs, Math.min(effectMs, MAX_RECEIPT_MS))
    keys.push(`${prefix}r1:${lane.name}`)
    args.push(String(++lane.turn), String(receiptMs))
    // After a failure the command may yet be resent, so its lane is never used again.
    const answer = await this.link.run(script, keys, args)
    this.idleLanes.push(lane)
    return answer
  }
}
