import type { RedisLink } from '../../redis/link.js'
import {
  type Cells,
  type Deadline,
  type ExpireCondition,
  type Expiry,
  type FieldCells,
  type KeyCells,
  type KeyTtl,
  notACounter,
} from './cells.js'
import { ALL_FIELDS, NOT_A_COUNTER, ON_FIELDS, ON_KEYS, type Verb } from './scripts.js'
import { Sender } from './sender.js'

const optional = (argument: string | undefined) => (argument === undefined ? [] : [argument])
const toText = (reply: unknown) => (typeof reply === 'string' ? reply : undefined)
const isOne = (reply: unknown) => reply === 1
const isOk = (reply: unknown) => reply === 'OK'

function expiryArgs(expiry: Expiry | undefined): string[] {
  if (expiry === undefined || expiry.kind === 'PERSIST') return []
  return 'ms' in expiry ? [expiry.kind, String(expiry.ms)] : [expiry.kind]
}

function toTtl(reply: unknown): KeyTtl {
  if (reply === -2) return 'missing'
  return reply === -1 ? 'persistent' : Number(reply)
}

function toCount(reply: unknown): number {
  if (reply === NOT_A_COUNTER) throw notACounter()
  return Number(reply)
}

/** The verbs, which are sent and answered alike for keys and for fields. */
abstract class RedisCells implements Cells {
  protected abstract send(verb: Verb, name: string, args: string[]): Promise<unknown>

  get(name: string, slideMs: number | undefined): Promise<string | undefined> {
    if (slideMs === undefined) return this.send('get', name, []).then(toText)
    return this.send('getex', name, ['PX', String(slideMs)]).then(toText)
  }

  set(name: string, value: string, expiry: Expiry, condition: 'NX' | 'XX' | undefined): Promise<boolean> {
    return this.send('set', name, [value, ...optional(condition), ...expiryArgs(expiry)]).then(isOk)
  }

  increment(name: string, by: number, deadline: Deadline | undefined): Promise<number> {
    return this.send('increment', name, [String(by), ...expiryArgs(deadline)]).then(toCount)
  }

  expire(name: string, { kind, ms }: Deadline, condition: ExpireCondition | undefined): Promise<boolean> {
    const verb = kind === 'PX' ? 'pexpire' : 'pexpireat'
    return this.send(verb, name, [String(ms), ...optional(condition)]).then(isOne)
  }

  ttlMs(name: string): Promise<KeyTtl> {
    return this.send('pttl', name, []).then(toTtl)
  }

  persist(name: string): Promise<boolean> {
    return this.send('persist', name, []).then(isOne)
  }

  delete(name: string): Promise<boolean> {
    return this.send('del', name, []).then(isOne)
  }
}

export class RedisKeys extends RedisCells implements KeyCells {
  private readonly sender: Sender

  constructor(link: RedisLink) {
    super()
    this.sender = Sender.of(link)
  }

  fieldsOf(key: string): FieldCells {
    return new RedisFields(this.sender, key)
  }

  protected send(verb: Verb, key: string, args: string[]): Promise<unknown> {
    return this.sender.send(ON_KEYS[verb], key, args)
  }
}

class RedisFields extends RedisCells implements FieldCells {
  constructor(
    private readonly sender: Sender,
    private readonly key: string,
  ) {
    super()
  }

  async entries(): Promise<[string, string][]> {
    const flat = (await this.sender.send(ALL_FIELDS, this.key, [])) as string[]
    return Array.from({ length: flat.length / 2 }, (_, i) => [
      flat[2 * i] as string,
      flat[2 * i + 1] as string,
    ])
  }

  protected send(verb: Verb, field: string, args: string[]): Promise<unknown> {
    return this.sender.send(ON_FIELDS[verb], this.key, [field, ...args])
  }
}
