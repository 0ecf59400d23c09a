import { BadLine, byName, type Format, type ParseContext } from './format.js'
import { REFILLS, Refills } from './refills.js'

/** The time, then the database and the client, whose IPv6 address may have brackets of its own. */
const HEAD = /^\+?(\d+\.\d+) \[(\d+) .{1,200}?\] (?=")/
const COMMANDS = byName({
  read:
    'get getex getrange mget hget hgetex hmget hgetall hvals hkeys smembers sismember smismember lrange ' +
    'lindex zrange zrevrange zrangebyscore zscore json.get',
  set: 'set setex psetex setnx getset mset msetnx hset hsetex hsetnx hmset sadd rpush lpush zadd json.set',
  change:
    'append setrange incr incrby incrbyfloat decr decrby hincrby hincrbyfloat hdel srem spop lpop rpop lrem ' +
    'lset ltrim zrem zincrby',
  delete: 'del unlink getdel json.del',
  expire: 'expire pexpire expireat pexpireat',
  flush: 'flushall flushdb',
})
/** The distance between keys among the arguments, for commands that take several. */
const KEY_STEPS = new Map(Object.entries({ mget: 1, del: 1, unlink: 1, mset: 2, msetnx: 2 }))
/** The commands and SET options that give a lifetime, with its unit in milliseconds. */
const TTL_UNITS = new Map(
  Object.entries({ ex: 1000, px: 1, setex: 1000, psetex: 1, expire: 1000, pexpire: 1 }),
)
const DEADLINE_UNITS = new Map(Object.entries({ exat: 1000, pxat: 1, expireat: 1000, pexpireat: 1 }))

/** The quoted words. Their escapes stay as they are, since a key only has to differ from the others. */
function splitWords(line: string, from: number): string[] {
  const words: string[] = []
  for (let at = from; at < line.length; at += 2) {
    const start = at + 1
    const isOpened = line[at] === '"'
    for (at = start; at < line.length && line[at] !== '"'; at++) if (line[at] === '\\') at++
    if (!isOpened || at >= line.length || (line[at + 1] ?? ' ') !== ' ') {
      throw new BadLine('a word of the command is not in quotes, or the line is cut short.')
    }
    words.push(line.slice(start, at))
  }
  return words
}

/** The commands that replace a key whole, and so drop its lifetime unless they give one. */
const REPLACING = new Set(['set', 'getset', 'mset'])
/** Where the options start among the arguments, for commands that give a lifetime as one. */
const OPTIONS_FROM = new Map(Object.entries({ set: 2, getex: 1 }))

/** When the command makes its key expire. Undefined if it leaves that as it is. */
function expiryOf(command: string, args: string[], timeMs: number): number | undefined {
  const optionsFrom = OPTIONS_FROM.get(command)
  const words = optionsFrom === undefined ? [command] : args.slice(optionsFrom)
  for (const [i, word] of words.entries()) {
    const amount = Number(optionsFrom === undefined ? args[1] : words[i + 1])
    if (word.toLowerCase() === 'keepttl') return undefined
    const ttlUnitMs = TTL_UNITS.get(word.toLowerCase())
    const deadlineUnitMs = DEADLINE_UNITS.get(word.toLowerCase())
    if (ttlUnitMs) return timeMs + amount * ttlUnitMs
    if (deadlineUnitMs) return amount * deadlineUnitMs
  }
  return REPLACING.has(command) ? Infinity : undefined
}

/** MONITOR shows no replies. So a read is taken to have missed, unless the key was seen set and is still live. */
class Server {
  private readonly refills = new Refills()
  private readonly expiries = new Map<string, number>()

  constructor(private readonly context: ParseContext) {}

  run(timeMs: number, database: string, command: string, args: string[]): void {
    const meaning = COMMANDS.get(command)
    if (meaning === 'flush') this.expiries.clear()
    if (meaning === undefined || meaning === 'flush' || args.length === 0) {
      this.context.ignore('other commands')
      return
    }
    const expiryMs = expiryOf(command, args, timeMs)
    for (let i = 0; i < args.length; i += KEY_STEPS.get(command) ?? args.length) {
      // A copy, since a slice would keep the whole line alive, value and all.
      const key = structuredClone(database === '0' ? args[i] || '""' : `${args[i]} (db ${database})`)
      const isLive = (this.expiries.get(key) ?? -Infinity) > timeMs
      if (meaning === 'expire') {
        if (isLive) this.expiries.set(key, expiryMs ?? Infinity)
        this.context.ignore('other commands')
      } else if (meaning === 'read') {
        if (isLive && expiryMs !== undefined) this.expiries.set(key, expiryMs)
        if (isLive) this.refills.hit(key)
        else this.refills.missed(key, timeMs)
        this.context.emit(timeMs, 'read', key)
      } else {
        if (meaning === 'delete') this.expiries.delete(key)
        else if (expiryMs !== undefined || !isLive) this.expiries.set(key, expiryMs ?? Infinity)
        if (meaning === 'set' && this.refills.take(key, timeMs)) this.context.ignore(REFILLS)
        else this.context.emit(timeMs, 'write', key)
      }
    }
  }
}

export const monitor: Format = {
  title: 'Redis MONITOR',
  startsAt: (line) => HEAD.test(line.trim()),
  open(context) {
    const server = new Server(context)
    return {
      parse(untrimmed) {
        const line = untrimmed.trim()
        if (line === 'OK') return
        const [head, time = '', database = ''] = HEAD.exec(line) ?? []
        if (head === undefined) throw new BadLine('expected time [database client] "command" "argument" …')
        const [command = '', ...args] = splitWords(line, head.length)
        server.run(context.parseTime(time), database, command.toLowerCase(), args)
      },
    }
  },
}
