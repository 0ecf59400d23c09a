import { KeyError, OptionError, ValueError } from '../../errors.js'
import { checkChoice, checkOptionNames, describe, describeKind } from '../../options.js'
import { type Duration, parseLifetime } from '../../time/duration.js'
import {
  checkKey,
  checkPatternOptions,
  checkValueLength,
  type PatternKey,
  type PatternOptions,
} from '../arguments.js'
import { sharedState } from '../live-table.js'
import type { Cells, Deadline, ExpireCondition, KeyTtl, Place } from './cells.js'
import { memoryCells } from './memory.js'
import {
  afterDuration,
  atDate,
  type KeyGetOptions,
  type KeyIncrementOptions,
  type KeySetOptions,
  parseExpiry,
} from './options.js'
import { redisCells } from './redis.js'

/** What `createKeyspace` takes. */
export interface KeyspaceOptions extends PatternOptions {
  /** Goes before each key as it is, so `'tmp:'` and `'a'` make the Redis key `tmp:a`. None by default. */
  prefix?: string | undefined
}

const LONE_SURROGATE = /\p{Surrogate}/u
const NOT_UNICODE =
  'holds half of a surrogate pair, which Redis would not give back. Was it cut mid-character?'
const SET_CONDITIONS = { absent: 'NX', present: 'XX' } as const

function checkPlainKey(label: string, key: unknown): string {
  const text = checkKey(label, key)
  if (LONE_SURROGATE.test(text)) throw new KeyError(`${label} ${NOT_UNICODE}`)
  return text
}

function checkValue(value: unknown): string {
  if (typeof value !== 'string') {
    throw new ValueError(
      `set: the value must be a string, got ${describeKind(value)}. Use String or JSON.stringify.`,
    )
  }
  checkValueLength('set: the value', value)
  if (LONE_SURROGATE.test(value)) throw new ValueError(`set: the value ${NOT_UNICODE}`)
  return value
}

/** The verbs that a keyspace has for its keys, and a hash for its fields. Each is one atomic step. */
export abstract class ExpiringStrings {
  /** @internal */
  protected readonly cells: Cells
  /** @internal A keyspace's prefix, or a hash's key. */
  protected readonly base: string

  /** @internal */
  constructor(cells: Cells, base: string) {
    this.cells = cells
    this.base = base
  }

  /** The value, or `undefined` if it is missing or has expired. */
  async get(key: PatternKey, options: KeyGetOptions = {}): Promise<string | undefined> {
    checkOptionNames('get', options, ['slide'])
    const slideMs = options.slide === undefined ? undefined : parseLifetime('get: slide', options.slide)
    return await this.cells.get(this.locate(key), slideMs)
  }

  /** Writes the value together with its expiry. False if `if` or `keepTtl` kept it from being written. */
  async set(key: PatternKey, value: string, options: KeySetOptions): Promise<boolean> {
    checkOptionNames('set', options ?? {}, ['ttl', 'at', 'keepTtl', 'persist', 'if'])
    const expiry = parseExpiry('set', options ?? {}, ['ttl', 'at', 'keepTtl', 'persist'])
    let only =
      options.if === undefined ? undefined : checkChoice('set: if', options.if, ['absent', 'present'])
    if (expiry.kind === 'KEEPTTL') {
      if (only === 'absent') throw new OptionError('set: an absent key has no TTL to keep. Give ttl or at.')
      // Redis would create a missing key without any expiry.
      only = 'present'
    }
    return await this.cells.set(this.locate(key), checkValue(value), expiry, only && SET_CONDITIONS[only])
  }

  /** Adds to a counter that starts at 0, and gives the result. The expiry is set only if there is none. */
  async increment(key: PatternKey, options: KeyIncrementOptions): Promise<number> {
    checkOptionNames('increment', options ?? {}, ['ttl', 'at', 'persist', 'by'])
    const expiry = parseExpiry('increment', options ?? {}, ['ttl', 'at', 'persist'])
    const { by = 1 } = options
    if (!Number.isSafeInteger(by)) {
      throw new OptionError(`increment: by must be a whole number within ±(2⁵³ − 1), got ${describe(by)}.`)
    }
    return await this.cells.increment(this.locate(key), by, 'ms' in expiry ? expiry : undefined)
  }

  /** Sets the expiry to `ttl` from now. False if the key is missing or the condition does not hold. */
  async expire(key: PatternKey, ttl: Duration, condition?: ExpireCondition): Promise<boolean> {
    return await this.setDeadline(key, afterDuration('expire: the TTL', ttl), condition)
  }

  /** Like `expire`, for a moment. One in the past removes the key. */
  async expireAt(key: PatternKey, at: Date, condition?: ExpireCondition): Promise<boolean> {
    return await this.setDeadline(key, atDate('expireAt: the moment', at), condition)
  }

  /** The milliseconds left, `'persistent'` if there is no expiry, or `'missing'`. */
  async ttlMs(key: PatternKey): Promise<KeyTtl> {
    return await this.cells.ttlMs(this.locate(key))
  }

  /** Removes the expiry. False if the key is missing or had none. */
  async persist(key: PatternKey): Promise<boolean> {
    return await this.cells.persist(this.locate(key))
  }

  /** Removes the key. False if it was missing. */
  async delete(key: PatternKey): Promise<boolean> {
    return await this.cells.delete(this.locate(key))
  }

  /** @internal */
  protected abstract locate(key: PatternKey): Place

  private setDeadline(key: PatternKey, deadline: Deadline, condition: ExpireCondition | undefined) {
    if (condition !== undefined) checkChoice('The condition', condition, ['NX', 'XX', 'GT', 'LT'])
    return this.cells.expire(this.locate(key), deadline, condition)
  }
}

/** A hash whose fields expire one by one. On Redis it needs version 7.4, or Valkey 9.0. */
export class ExpiringHash extends ExpiringStrings {
  /** Every field that has not expired, in no particular order. */
  async getAll(): Promise<Record<string, string>> {
    return Object.fromEntries(await this.cells.fieldsOf(this.base))
  }

  /** @internal */
  protected locate(field: PatternKey): Place {
    return { key: this.base, field: checkPlainKey('The key or field', field) }
  }
}

/** Plain Redis strings and hashes that get their expiry in the step that writes them. */
export class Keyspace extends ExpiringStrings {
  /** The hash at `key`, with the same verbs for each field. It exists for as long as it has a field. */
  hash(key: PatternKey): ExpiringHash {
    return new ExpiringHash(this.cells, this.locate(key).key)
  }

  /** @internal */
  protected locate(key: PatternKey): Place {
    return { key: this.base + checkPlainKey('The key or field', key), field: undefined }
  }
}

/** Gives access to expiring keys and hash fields, which other Redis clients can read. */
export function createKeyspace(options: KeyspaceOptions): Keyspace {
  checkPatternOptions('createKeyspace', options, ['prefix'])
  const { store, prefix = '' } = options
  if (typeof prefix !== 'string') {
    throw new OptionError(`createKeyspace: prefix must be a string, got ${describe(prefix)}.`)
  }
  // As in Redis, all prefixes are views of one set of keys.
  const cells =
    store.kind === 'memory'
      ? sharedState(store, 'The keyspace', options, memoryCells)
      : redisCells(store.link)
  return new Keyspace(cells, checkPlainKey('createKeyspace: prefix', prefix))
}
