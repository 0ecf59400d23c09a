import type { RedisLink } from '../../redis/link.js'
import { type Cells, type Expiry, type KeyTtl, notACounter, type Place } from './cells.js'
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

export function redisCells(link: RedisLink): Cells {
  const sender = Sender.of(link)
  const send = (verb: Verb, { key, field }: Place, args: string[] = []) =>
    field === undefined
      ? sender.send(ON_KEYS[verb], key, args)
      : sender.send(ON_FIELDS[verb], key, [field, ...args])
  return {
    get: (place, slideMs) =>
      (slideMs === undefined ? send('get', place) : send('getex', place, ['PX', String(slideMs)])).then(
        toText,
      ),
    set: (place, value, expiry, condition) =>
      send('set', place, [value, ...optional(condition), ...expiryArgs(expiry)]).then(isOk),
    increment: (place, by, deadline) =>
      send('increment', place, [String(by), ...expiryArgs(deadline)]).then(toCount),
    expire: (place, { kind, ms }, condition) =>
      send(kind === 'PX' ? 'pexpire' : 'pexpireat', place, [String(ms), ...optional(condition)]).then(isOne),
    ttlMs: (place) => send('pttl', place).then(toTtl),
    persist: (place) => send('persist', place).then(isOne),
    delete: (place) => send('del', place).then(isOne),
    async fieldsOf(key) {
      const flat = (await sender.send(ALL_FIELDS, key, [])) as string[]
      return Array.from(
        { length: flat.length / 2 },
        (_, i) => flat.slice(2 * i, 2 * i + 2) as [string, string],
      )
    },
  }
}
