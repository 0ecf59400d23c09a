import { StoreError } from '../../errors.js'
import type { RedisLink } from '../../redis/link.js'
import type { Script } from '../../redis/script.js'
import { systemClock, wallNow } from '../../time/clock.js'
import { UnsupportedError } from '../errors.js'
import { Receipts } from '../receipts.js'
import {
  type Deadline,
  type ExpireCondition,
  type Expiry,
  type FieldCells,
  type KeyCells,
  type KeyTtl,
  notACounter,
  wrongType,
} from './cells.js'
import * as scripts from './scripts.js'
import { tagInSlotOf } from './slot.js'

function explainFailure(error: unknown): never {
  throw error instanceof StoreError && error.message.includes('WRONGTYPE') ? wrongType() : error
}

const expiryArgs = (expiry: Expiry) => ('ms' in expiry ? [expiry.kind, String(expiry.ms)] : [expiry.kind])
const optional = (argument: string | undefined) => (argument === undefined ? [] : [argument])
const toText = (reply: unknown) => (typeof reply === 'string' ? reply : undefined)

/** Roughly how long what is written will last. It only sizes a receipt, so our own clock will do. */
function effectMsOf(expiry: Expiry | undefined): number {
  if (expiry?.kind === 'PXAT') return expiry.ms - wallNow(systemClock)
  return expiry?.kind === 'PX' ? expiry.ms : Infinity
}

function toTtl(reply: unknown): KeyTtl {
  if (reply === -2) return 'missing'
  return reply === -1 ? 'persistent' : Number(reply)
}

function toCount(reply: unknown): number {
  if (reply === scripts.NOT_A_COUNTER) throw notACounter()
  return Number(reply)
}

/** Plain commands where a second run gives the same answer, and scripts with a receipt where it would not. */
export class RedisKeys implements KeyCells {
  private readonly receipts: Receipts

  constructor(private readonly link: RedisLink) {
    this.receipts = Receipts.of(link)
  }

  fieldsOf(key: string): FieldCells {
    return new RedisFields(this, key)
  }

  async get(key: string, slideMs: number | undefined): Promise<string | undefined> {
    if (slideMs === undefined) return toText(await this.command('get', key, []))
    return toText(await this.command('getex', key, ['PX', String(slideMs)]))
  }

  async set(key: string, value: string, expiry: Expiry, condition: 'NX' | 'XX' | undefined) {
    const args = expiry.kind === 'PERSIST' ? [value] : [value, ...expiryArgs(expiry)]
    if (condition !== undefined) return this.change('SET', key, [...args, condition], effectMsOf(expiry))
    await this.command('set', key, args)
    return true
  }

  async increment(key: string, by: number, deadline: Deadline | undefined): Promise<number> {
    const args = [String(by), ...(deadline ? expiryArgs(deadline) : [])]
    return toCount(await this.runOnce(scripts.KEY_INCREMENT, key, args, effectMsOf(deadline)))
  }

  expire(key: string, deadline: Deadline, condition: ExpireCondition | undefined): Promise<boolean> {
    const command = deadline.kind === 'PX' ? 'PEXPIRE' : 'PEXPIREAT'
    return this.change(command, key, [String(deadline.ms), ...optional(condition)], effectMsOf(deadline))
  }

  async ttlMs(key: string): Promise<KeyTtl> {
    return toTtl(await this.command('pttl', key, []))
  }

  persist(key: string): Promise<boolean> {
    return this.change('PERSIST', key, [], 0)
  }

  delete(key: string): Promise<boolean> {
    return this.change('DEL', key, [], 0)
  }

  command(name: string, key: string, args: string[]): Promise<unknown> {
    return this.link.command(key, name, [key, ...args]).catch(explainFailure)
  }

  /** Runs a command once, and says whether it changed anything. */
  async change(command: string, key: string, args: string[], effectMs: number): Promise<boolean> {
    return (await this.runOnce(scripts.KEY_COMMAND, key, [command, ...args], effectMs)) === 1
  }

  run(script: Script, key: string, args: string[]): Promise<unknown> {
    return this.link.run(script, [key], args).catch(explainFailure)
  }

  async runOnce(script: Script, key: string, args: string[], effectMs: number): Promise<unknown> {
    const topology = this.link.topology ?? (await this.link.ready())
    const prefix = `sb-keyspace:{${topology === 'cluster' ? tagInSlotOf(key) : 0}}:`
    return await this.receipts.run(script, prefix, [key], args, effectMs).catch(explainFailure)
  }
}

function checkSupport(reply: unknown): unknown {
  if (!Array.isArray(reply) || reply[0] !== scripts.NO_FIELD_EXPIRY) return reply
  throw new UnsupportedError(
    'Hash fields that expire need Redis 7.4 or Valkey 9.0, or later. Upgrade the server, or use a key per field.',
  )
}

class RedisFields implements FieldCells {
  constructor(
    private readonly keys: RedisKeys,
    private readonly key: string,
  ) {}

  async entries(): Promise<[string, string][]> {
    const flat = (await this.keys.run(scripts.ALL_FIELDS, this.key, [])) as string[]
    return Array.from({ length: flat.length / 2 }, (_, i) => flat.slice(2 * i, 2 * i + 2) as [string, string])
  }

  async get(field: string, slideMs: number | undefined): Promise<string | undefined> {
    if (slideMs === undefined) return toText(await this.keys.command('hget', this.key, [field]))
    return toText(checkSupport(await this.keys.run(scripts.FIELD_SLIDE, this.key, [field, String(slideMs)])))
  }

  async set(field: string, value: string, expiry: Expiry, condition: 'NX' | 'XX' | undefined) {
    const args = [field, value, condition ?? '', ...expiryArgs(expiry)]
    return (await this.write(scripts.FIELD_SET, args, effectMsOf(expiry))) === 1
  }

  async increment(field: string, by: number, deadline: Deadline | undefined): Promise<number> {
    const args = [field, String(by), ...(deadline ? expiryArgs(deadline) : [])]
    return toCount(await this.write(scripts.FIELD_INCREMENT, args, effectMsOf(deadline)))
  }

  async expire(field: string, deadline: Deadline, condition: ExpireCondition | undefined) {
    const args = [field, ...expiryArgs(deadline), ...optional(condition)]
    return (await this.write(scripts.FIELD_EXPIRE, args, effectMsOf(deadline))) === 1
  }

  async ttlMs(field: string): Promise<KeyTtl> {
    return toTtl(checkSupport(await this.keys.run(scripts.FIELD_TTL, this.key, [field])))
  }

  async persist(field: string): Promise<boolean> {
    return (await this.write(scripts.FIELD_PERSIST, [field], 0)) === 1
  }

  delete(field: string): Promise<boolean> {
    return this.keys.change('HDEL', this.key, [field], 0)
  }

  private async write(script: Script, args: string[], effectMs: number): Promise<unknown> {
    return checkSupport(await this.keys.runOnce(script, this.key, args, effectMs))
  }
}
