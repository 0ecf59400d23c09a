import type { StoreError } from '../../errors.js'
import { Batcher, ReplySize } from '../../redis/batcher.js'
import type { RedisLink } from '../../redis/link.js'
import { slotOf } from '../../redis/slot-map.js'
import { UnsupportedError } from '../errors.js'
import { inGroups } from '../groups.js'
import { wrongType } from './cells.js'
import { type Action, NO_FIELD_EXPIRY, WRONG_TYPE } from './scripts.js'

/** A script copies and hashes each argument and reply. Past this, that costs more than a command of its own. */
const MOST_BATCHED_BYTES = 8192

interface Step {
  readonly action: Action
  readonly key: string
  readonly args: string[]
  readonly bytes: number
  resolve(reply: unknown): void
  reject(error: unknown): void
}

const mayGoTogether = (a: Step, b: Step) =>
  a.action === b.action && Math.max(a.bytes, b.bytes) <= MOST_BATCHED_BYTES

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
 * Sends a tick's steps of one action in one script, and each key's steps in the order they came. Plain keys
 * are in any slot, so each goes alone until the server has shown that it is one server, and no more.
 */
export class Sender {
  private static readonly byLink = new WeakMap<RedisLink, Sender>()
  private readonly batcher = new Batcher<Step>((steps) => {
    for (const group of inGroups(steps, mayGoTogether)) this.sendTogether(group)
  })
  private readonly replySize = new ReplySize()
  /** Undefined until the server has been asked, which takes two keys in different slots. */
  private mayBatch: boolean | undefined = undefined
  private firstKey: string | undefined = undefined

  private constructor(private readonly link: RedisLink) {}

  /** One per store, since keyspaces may share keys. */
  static of(link: RedisLink): Sender {
    const sender = Sender.byLink.get(link) ?? new Sender(link)
    Sender.byLink.set(link, sender)
    return sender
  }

  send(action: Action, key: string, args: string[]): Promise<unknown> {
    return new Promise((resolve, reject) => {
      let bytes = action.isRead ? this.replySize.estimate : 0
      for (const { length } of args) bytes += length
      const step = { action, key: this.link.keyPrefix + key, args, bytes, resolve, reject }
      if (this.mayBatch) return this.batcher.add(step, bytes)
      if (this.mayBatch === undefined) this.askAboutBatches(step.key)
      this.sendTogether([step])
    })
  }

  private askAboutBatches(key: string): void {
    this.firstKey ??= key
    if (slotOf(key) === slotOf(this.firstKey)) return
    this.mayBatch = false
    void this.link.mayMixSlots([this.firstKey, key]).then((answer) => {
      this.mayBatch = answer
    })
  }

  private sendTogether(steps: Step[]): void {
    const { action, key, args, resolve } = steps[0] as Step
    const fail = (error: StoreError) => {
      // The ACL may deny just one of the keys, or scripts. Then nothing has run, and each may do better alone.
      const isDenied = error.reason === 'denied' && (action.command || error.message.includes('denies a key'))
      if (isDenied && steps.length > 1) for (const step of steps) this.sendTogether([step])
      else for (const { reject } of steps) reject(error.reason === 'wrong-type' ? wrongType() : error)
    }
    if (steps.length === 1 && action.command) {
      this.link.command(key, action.command, [key, ...args]).then((reply) => {
        if (action.isRead) this.replySize.observe([reply])
        resolve(reply)
      }, fail)
      return
    }
    const keys = steps.map((step) => step.key)
    const words: string[] = []
    for (const step of steps) words.push(String(step.args.length), ...step.args)
    this.link.run(action.script, keys, words).then((reply) => {
      const replies = reply as unknown[]
      if (action.isRead) this.replySize.observe(replies)
      for (let i = 0; i < steps.length; i++) settle(steps[i] as Step, replies[i])
    }, fail)
  }
}
