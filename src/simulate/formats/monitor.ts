import type { TraceEvent } from '../trace.js'
import {
  BadLine,
  byName,
  type FormatOptions,
  type Interpretation,
  type LineParser,
  OTHER_LINES,
  type ParseContext,
} from './format.js'
import { REFILLS, Refills } from './refills.js'
import type { Sample } from './sample.js'
import { TimeParser } from './timestamp.js'

/** The time, then the database and the client, whose IPv6 address may have brackets of its own. */
const HEAD = /^\+?(\d+\.\d+) \[(\d+) .{1,200}?\] (?=")/
const MEANINGS = {
  read:
    'get getex getrange mget hget hgetex hmget hgetall hvals hkeys smembers sismember smismember srandmember ' +
    'lrange lindex zrange zrevrange zrangebyscore zrevrangebyscore zscore zmscore zrank zrevrank json.get',
  probe: 'exists hexists type ttl pttl llen scard zcard hlen',
  set: 'set setex psetex setnx getset mset msetnx rename renamenx',
  add: 'hset hsetex hsetnx hmset sadd rpush lpush zadd json.set',
  trim: 'ltrim zremrangebyrank',
  change:
    'append setrange incr incrby incrbyfloat decr decrby hincrby hincrbyfloat hdel srem spop lpop rpop lrem ' +
    'lset zrem zincrby zremrangebyscore',
  delete: 'del unlink getdel json.del',
  expire: 'expire pexpire expireat pexpireat',
  flush: 'flushall flushdb',
}
type Meaning = keyof typeof MEANINGS
const COMMANDS = byName(MEANINGS)
const OTHER_COMMANDS = 'other commands'
/** From the first command of one refill to its last. */
const LONGEST_REFILL_MS = 1000
const OWN_KEY = /sb(?:-limit|-lock|-session)?:[^:]{1,600}:\{\w{1,2}\}/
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
    if (!isOpened || at >= line.length || (line[at + 1] ?? ' ') !== ' ') return splitUnescaped(line, from)
    words.push(line.slice(start, at))
  }
  return words
}

/** Valkey 8.1.0 and 8.1.1 do not escape the quotes and backslashes inside a word. */
function splitUnescaped(line: string, from: number): string[] {
  if (line.endsWith('"')) return line.slice(from + 1, -1).split('" "')
  throw new BadLine('a word of the command is not in quotes, or the line is cut short.')
}

function keysOf(command: string, args: string[]): string[] {
  if (command.startsWith('rename')) return args.slice(1)
  const step = KEY_STEPS.get(command) ?? args.length
  return args.filter((_, i) => i % step === 0)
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

/** What is known of one key. */
interface KeyState {
  readonly key: string
  expiresMs: number
  /** Until then, commands that add to the key belong to the refill that has begun. */
  refillsUntilMs: number
  /** A delete after a miss. It was no change if a refill follows at once. */
  deletion: TraceEvent | undefined
  wasRead: boolean
}

/** MONITOR shows no replies. So a read is taken to have missed, unless the key was seen set and is still live. */
class Server {
  private readonly refills = new Refills()
  private readonly databases = new Map<string, Map<string, KeyState>>()

  constructor(private readonly context: ParseContext) {}

  run(timeMs: number, database: string, command: string, args: string[]): void {
    const meaning = COMMANDS.get(command)
    if (meaning === 'flush')
      this.flush(timeMs, command === 'flushall' ? [...this.databases.keys()] : [database])
    else if (meaning === undefined || args.length === 0) this.context.ignore(OTHER_COMMANDS)
    else if (OWN_KEY.test(args[0] as string)) this.leaveOutOwn(args[0] as string)
    else {
      const expiryMs = command.startsWith('rename')
        ? this.databases.get(database)?.get(args[0] as string)?.expiresMs
        : expiryOf(command, args, timeMs)
      for (const name of keysOf(command, args))
        this.apply(meaning, this.stateOf(database, name), timeMs, expiryMs)
    }
  }

  private apply(meaning: Meaning, state: KeyState, timeMs: number, expiryMs: number | undefined): void {
    if (meaning !== 'read' && meaning !== 'probe' && meaning !== 'expire') {
      this.write(meaning, state, timeMs, expiryMs)
      return
    }
    const isLive = state.expiresMs > timeMs
    if (isLive && expiryMs !== undefined) state.expiresMs = expiryMs
    if (meaning === 'expire') state.refillsUntilMs = -Infinity
    else if (isLive) this.refills.hit(state.key)
    else this.refills.missed(state.key, timeMs)
    if (meaning === 'read') {
      state.wasRead = true
      state.deletion = undefined
      this.context.emit(timeMs, 'read', state.key)
    } else this.context.ignore(OTHER_COMMANDS)
  }

  private write(meaning: Meaning, state: KeyState, timeMs: number, expiryMs: number | undefined): void {
    if (meaning === 'delete') state.expiresMs = -Infinity
    else if (expiryMs !== undefined || state.expiresMs <= timeMs) state.expiresMs = expiryMs ?? Infinity
    if (this.isRefill(meaning, state, timeMs)) {
      this.context.ignore(REFILLS)
      return
    }
    const change = this.context.emit(timeMs, 'write', state.key)
    state.deletion = meaning === 'delete' ? change : undefined
    state.refillsUntilMs = -Infinity
  }

  /** A refill may take several commands: DEL, then RPUSH for each item, LTRIM, and EXPIRE. */
  private isRefill(meaning: Meaning, state: KeyState, timeMs: number): boolean {
    if ((meaning === 'add' || meaning === 'trim') && timeMs <= state.refillsUntilMs) return true
    if ((meaning !== 'set' && meaning !== 'add') || !this.refills.take(state.key, timeMs)) return false
    const { deletion } = state
    if (deletion && timeMs - deletion.timeMs <= LONGEST_REFILL_MS) this.context.retract(deletion, REFILLS)
    state.deletion = undefined
    state.refillsUntilMs = timeMs + LONGEST_REFILL_MS
    return true
  }

  /** A change to every key that a cache could hold. */
  private flush(timeMs: number, databases: string[]): void {
    for (const database of databases) {
      for (const { key, wasRead } of this.databases.get(database)?.values() ?? []) {
        if (wasRead) this.context.emit(timeMs, 'write', key)
      }
      this.databases.delete(database)
    }
  }

  private leaveOutOwn(key: string): void {
    if (key.includes('sb:') && this.context.wants(key)) {
      throw new BadLine(
        "this is a stalebound cache's own traffic, which shows its protocol and not the application's reads.",
        'Record those with recordTrace. To replay the other keys of this server, add --skip-bad-lines.',
      )
    }
    this.context.ignore("stalebound's own commands")
  }

  private stateOf(database: string, name: string): KeyState {
    const keys = this.databases.get(database) ?? new Map<string, KeyState>()
    this.databases.set(database, keys)
    let state = keys.get(name)
    if (state === undefined) {
      // A copy, since a slice would keep the whole line alive, value and all.
      const copy = structuredClone(name)
      const key = database === '0' ? copy || '""' : `${copy} (db ${database})`
      state = { key, expiresMs: -Infinity, refillsUntilMs: -Infinity, deletion: undefined, wasRead: false }
      keys.set(copy, state)
    }
    return state
  }
}

function open(times: TimeParser, context: ParseContext): LineParser {
  const server = new Server(context)
  return {
    parse(untrimmed) {
      const line = untrimmed.trim()
      if (line === 'OK') return
      const [head, time = '', database = ''] = HEAD.exec(line) ?? []
      // redis-cli has warnings and errors of its own.
      if (head === undefined) return context.ignore(OTHER_LINES)
      const [command = '', ...args] = splitWords(line, head.length)
      server.run(times.parse(time), database, command.toLowerCase(), args)
    },
  }
}

export function readMonitor({ lines }: Sample, options: FormatOptions): Interpretation {
  return {
    title: 'Redis MONITOR',
    lines: lines.filter((line) => HEAD.test(line.trim())).length,
    open: (context) => open(new TimeParser(options, 's'), context),
  }
}
