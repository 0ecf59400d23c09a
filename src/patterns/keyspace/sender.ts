import { StoreError } from '../../errors.js'
import { Batcher } from '../../redis/batcher.js'
import { wrongReply } from '../../redis/faults.js'
import type { RedisLink } from '../../redis/link.js'
import { UnsupportedError } from '../errors.js'
import { Receipts } from '../receipts.js'
import { wrongType } from './cells.js'
import { type Action, NO_FIELD_EXPIRY, WRONG_TYPE } from './scripts.js'
import { tagInSlotOf } from './slot.js'

/** A script copies and hashes each argument, which for a longer one costs more than a command of its own. */
const LONGEST_BATCHED = 8192

class Step {
  private readonly isLong: boolean

  constructor(
    readonly action: Action,
    readonly key: string,
    readonly args: string[],
    readonly effectMs: number,
    readonly resolve: (reply: unknown) => void,
    readonly reject: (error: unknown) => void,
  ) {
    this.isLong = args.some(({ length }) => length > LONGEST_BATCHED)
  }

  mayGoWith(other: Step): boolean {
    return this.action === other.action && !this.isLong && !other.isLong
  }
}

function settle({ resolve, reject }: Step, reply: unknown): void {
  const refusal = Array.isArray(reply) && reply.length === 1 ? reply[0] : undefined
  if (refusal === WRONG_TYPE) reject(wrongType())
  else if (refusal === NO_FIELD_EXPIRY) reject(noFieldExpiry())
  else resolve(reply)
}

function noFieldExpiry(): UnsupportedError {
  return new UnsupportedError(
    'Hash fields that expire need Redis 7.4 or Valkey 9.0, or later. Upgrade the server, or use a key per field.',
  )
}

/**
 * Sends a tick's steps of one action in one script, and each key's steps in the order they came. On a
 * Cluster, plain keys are in any slot, so each goes alone.
 */
export class Sender {
  private static readonly byLink = new WeakMap<RedisLink, Sender>()
  private readonly batcher = new Batcher<Step>((steps) => this.sendAll(steps))
  private readonly receipts: Receipts
  /** Steps that wait for the topology. */
  private unrouted: Step[] = []

  private constructor(private readonly link: RedisLink) {
    this.receipts = Receipts.of(link)
  }

  /** One per store, since keyspaces may share keys. */
  static of(link: RedisLink): Sender {
    const sender = Sender.byLink.get(link) ?? new Sender(link)
    Sender.byLink.set(link, sender)
    return sender
  }

  /** `effectMs` is how long a second run could do harm. */
  send(action: Action, key: string, args: string[], effectMs = 0): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const step = new Step(action, key, args, effectMs, resolve, reject)
      if (this.link.topology && this.unrouted.length === 0) this.route(step)
      else if (this.unrouted.push(step) === 1) this.routeWhenReady()
    })
  }

  private route(step: Step): void {
    if (this.link.topology === 'cluster') this.sendTogether([step])
    else this.batcher.add(step)
  }

  private routeWhenReady(): void {
    this.link.ready().then(
      () => {
        for (const step of this.unrouted.splice(0)) this.route(step)
      },
      (error) => {
        for (const { reject } of this.unrouted.splice(0)) reject(error)
      },
    )
  }

  /** Each step joins the first group that suits it and does not leave before its key's previous step. */
  private sendAll(steps: Step[]): void {
    const groups: Step[][] = []
    const lastGroups = new Map<string, number>()
    for (const step of steps) {
      let at = lastGroups.get(step.key) ?? 0
      while (at < groups.length && !step.mayGoWith(groups[at]?.[0] as Step)) at++
      if (at === groups.length) groups.push([step])
      else groups[at]?.push(step)
      lastGroups.set(step.key, at)
    }
    for (const group of groups) this.sendTogether(group)
  }

  private sendTogether(steps: Step[]): void {
    const { link } = this
    const { action, key, args, resolve } = steps[0] as Step
    const fail = (error: unknown) => {
      const message = error instanceof StoreError ? error.message : ''
      // The ACL may deny just one of the keys, or scripts. Then nothing has run, and each may do better alone.
      const isDenied = message.includes('NOPERM') && (action.command || message.includes('denies a key'))
      if (isDenied && steps.length > 1) for (const step of steps) this.sendTogether([step])
      else for (const { reject } of steps) reject(message.includes('WRONGTYPE') ? wrongType() : error)
    }
    if (steps.length === 1 && action.command && !this.needsReceipt(action)) {
      link.command(key, action.command, [key, ...args]).then(resolve, fail)
      return
    }
    this.runScript(action, steps).then((replies) => {
      if (!Array.isArray(replies) || replies.length !== steps.length) return fail(wrongReply())
      for (let i = 0; i < steps.length; i++) settle(steps[i] as Step, replies[i])
    }, fail)
  }

  private needsReceipt({ isOnce }: Action): boolean {
    return isOnce && this.link.mayResend
  }

  private runScript(action: Action, steps: Step[]): Promise<unknown> {
    const { link } = this
    const { script } = action
    const keys: string[] = []
    const words: string[] = []
    let effectMs = 0
    for (const step of steps) {
      keys.push(step.key)
      words.push(String(step.args.length), ...step.args)
      effectMs = Math.max(effectMs, step.effectMs)
    }
    if (!this.needsReceipt(action)) return link.run(script.unguarded ?? script, keys, words)
    const prefix = `sb-keyspace:{${link.topology === 'cluster' ? tagInSlotOf(keys[0] as string) : 0}}:`
    return this.receipts.run(script, prefix, keys, words, effectMs)
  }
}
