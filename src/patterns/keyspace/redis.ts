import type { RedisLink } from '../../redis/link.js'
import {
  type Deadline,
  type ExpireCondition,
  type Expiry,
  type FieldCells,
  type KeyCells,
  type KeyTtl,
  notACounter,
} from './cells.js'
import * as scripts from './scripts.js'
import { Sender } from './sender.js'

const expiryArgs = (expiry: Expiry) => ('ms' in expiry ? [expiry.kind, String(expiry.ms)] : [expiry.kind])
const optional = (argument: string | undefined) => (argument === undefined ? [] : [argument])
const toText = (reply: unknown) => (typeof reply === 'string' ? reply : undefined)
const isOne = (reply: unknown) => reply === 1
const isOk = (reply: unknown) => reply === 'OK'

function toTtl(reply: unknown): KeyTtl {
  if (reply === -2) return 'missing'
  return reply === -1 ? 'persistent' : Number(reply)
}

function toCount(reply: unknown): number {
  if (reply === scripts.NOT_A_COUNTER) throw notACounter()
  return Number(reply)
}

export class RedisKeys implements KeyCells {
  private readonly sender: Sender

  constructor(link: RedisLink) {
    this.sender = Sender.of(link)
  }

  fieldsOf(key: string): FieldCells {
    return new RedisFields(this.sender, key)
  }

  get(key: string, slideMs: number | undefined): Promise<string | undefined> {
    if (slideMs === undefined) return this.sender.send(scripts.GET, key, []).then(toText)
    return this.sender.send(scripts.GETEX, key, ['PX', String(slideMs)]).then(toText)
  }

  set(key: string, value: string, expiry: Expiry, condition: 'NX' | 'XX' | undefined) {
    const args = expiry.kind === 'PERSIST' ? [value] : [value, ...expiryArgs(expiry)]
    if (condition !== undefined) args.push(condition)
    return this.sender.send(scripts.SET, key, args).then(isOk)
  }

  increment(key: string, by: number, deadline: Deadline | undefined): Promise<number> {
    const args = [String(by), ...(deadline ? expiryArgs(deadline) : [])]
    return this.sender.send(scripts.INCREMENT, key, args).then(toCount)
  }

  expire(key: string, deadline: Deadline, condition: ExpireCondition | undefined): Promise<boolean> {
    const action = deadline.kind === 'PX' ? scripts.PEXPIRE : scripts.PEXPIREAT
    const args = [String(deadline.ms), ...optional(condition)]
    return this.sender.send(action, key, args).then(isOne)
  }

  ttlMs(key: string): Promise<KeyTtl> {
    return this.sender.send(scripts.PTTL, key, []).then(toTtl)
  }

  persist(key: string): Promise<boolean> {
    return this.sender.send(scripts.PERSIST, key, []).then(isOne)
  }

  delete(key: string): Promise<boolean> {
    return this.sender.send(scripts.DEL, key, []).then(isOne)
  }
}

class RedisFields implements FieldCells {
  constructor(
    private readonly sender: Sender,
    private readonly key: string,
  ) {}

  async entries(): Promise<[string, string][]> {
    const flat = (await this.send(scripts.ALL_FIELDS, [])) as string[]
    const entries: [string, string][] = []
    for (let i = 0; i < flat.length; i += 2) entries.push([flat[i] as string, flat[i + 1] as string])
    return entries
  }

  get(field: string, slideMs: number | undefined): Promise<string | undefined> {
    if (slideMs === undefined) return this.send(scripts.HGET, [field]).then(toText)
    return this.send(scripts.FIELD_SLIDE, [field, String(slideMs)]).then(toText)
  }

  set(field: string, value: string, expiry: Expiry, condition: 'NX' | 'XX' | undefined) {
    const args = [field, value, condition ?? '', ...expiryArgs(expiry)]
    return this.send(scripts.FIELD_SET, args).then(isOne)
  }

  increment(field: string, by: number, deadline: Deadline | undefined): Promise<number> {
    const args = [field, String(by), ...(deadline ? expiryArgs(deadline) : [])]
    return this.send(scripts.FIELD_INCREMENT, args).then(toCount)
  }

  expire(field: string, deadline: Deadline, condition: ExpireCondition | undefined) {
    const args = [field, ...expiryArgs(deadline), ...optional(condition)]
    return this.send(scripts.FIELD_EXPIRE, args).then(isOne)
  }

  ttlMs(field: string): Promise<KeyTtl> {
    return this.send(scripts.FIELD_TTL, [field]).then(toTtl)
  }

  persist(field: string): Promise<boolean> {
    return this.send(scripts.FIELD_PERSIST, [field]).then(isOne)
  }

  delete(field: string): Promise<boolean> {
    return this.send(scripts.HDEL, [field]).then(isOne)
  }

  private send(action: scripts.Action, args: string[]): Promise<unknown> {
    return this.sender.send(action, this.key, args)
  }
}
