import { MAX_KEY_LENGTH } from '../../cache/keys.js'
import { KeyError, OptionError, ValueError } from '../../errors.js'
import { checkName, checkOptionNames, describeKind } from '../../options.js'
import { escapeKey } from '../../redis/keys.js'
import { type Clock, systemClock } from '../../time/clock.js'
import { type Duration, parseLifetime } from '../../time/duration.js'
import { digest } from '../../values/digest.js'
import { decodeValue, encodeValue } from '../../values/serializer.js'
import {
  checkKey,
  checkPatternOptions,
  checkValueLength,
  type PatternKey,
  type PatternOptions,
} from '../arguments.js'
import { sharedState } from '../live-table.js'
import { randomText } from '../random-text.js'
import { memorySessions, sessionTables } from './memory.js'
import { RecentIds } from './recent-ids.js'
import {
  JSON_TEXT,
  type JsonText,
  markMs,
  NOBODY,
  type SessionRecords,
  type SessionWrite,
} from './records.js'
import { redisSessions } from './redis.js'

/** What `createSessions` takes. */
export interface SessionsOptions extends PatternOptions {
  /** Sessions of different names know nothing of each other. */
  name: string
  /** A session ends when it has not been used for this long. */
  idle: Duration
  /** A session ends this long after it was created, however much it is used or rotated. */
  absolute: Duration
}

/** Whom a session belongs to. */
export interface SessionOwnerOptions {
  /** What `destroyAll` finds the session by, such as a user's id. `null` means nobody. */
  owner?: PatternKey | null | undefined
}

/** Tells our ids from a caller's. Ours are never created twice, so they need no mark once they have ended. */
const OWN_ID = /^sb1_[\w-]{43}$/
const newId = () => `sb1_${randomText(32)}`

function digestId(id: unknown): string {
  if (typeof id !== 'string') throw new KeyError(`A session id must be a string, got ${describeKind(id)}.`)
  // Ids come from clients, so one that is too long is no error: it just matches no session.
  return digest(escapeKey(id.slice(0, MAX_KEY_LENGTH + 1)))
}

const digestOwner = (owner: unknown) => digest(escapeKey(checkKey('The owner', owner)))

function toWrite(method: string, id: string, data: unknown, options: SessionOwnerOptions): SessionWrite {
  checkOptionNames(method, options, ['owner'])
  if (data === undefined) {
    throw new ValueError(
      `${method}: the data cannot be undefined, which stands for no session. Use {} or null.`,
    )
  }
  const { owner } = options
  return {
    id: digestId(id),
    data: checkValueLength("The session's data", (data as JsonText | null)?.[JSON_TEXT] ?? encodeValue(data)),
    owner: owner === undefined ? undefined : owner === null ? NOBODY : digestOwner(owner),
  }
}

/** Sessions with a sliding idle window under an absolute lifetime. `createSessions` makes them. */
export class Sessions<Data = unknown> {
  /** The name that they were declared with. */
  readonly name: string
  /** How long a session may go unused. */
  readonly idleMs: number
  /** How long a session may last. */
  readonly absoluteMs: number
  /** @internal */
  readonly clock: Clock
  private readonly records: SessionRecords
  private readonly recentIds: RecentIds | undefined = undefined

  /** @internal */
  constructor(options: SessionsOptions) {
    checkPatternOptions('createSessions', options, ['name', 'idle', 'absolute'])
    this.name = checkName('createSessions: name', options.name)
    this.idleMs = parseLifetime('createSessions: idle', options.idle)
    this.absoluteMs = parseLifetime('createSessions: absolute', options.absolute)
    if (this.idleMs > this.absoluteMs) {
      throw new OptionError('createSessions: idle is longer than absolute, the most that a session can last.')
    }
    const { store, clock = systemClock } = options
    this.clock = clock
    if (store.kind === 'redis') {
      this.records = redisSessions(store.link, this.name, this)
      this.recentIds = new RecentIds(clock, markMs(this))
    } else {
      const label = `The session set ${JSON.stringify(this.name)}`
      this.records = memorySessions(sharedState(store, label, options, sessionTables), this)
    }
  }

  /** Starts a session, and gives its id: 256 random bits, safe in a cookie. Only a hash of it is stored. */
  async create(data: Data, options: SessionOwnerOptions = {}): Promise<string> {
    const id = newId()
    await this.records.create(toWrite('create', id, data, options), false)
    return id
  }

  /**
   * Starts a session under an id that your framework made, which must be unguessable. False if the id is in
   * use or has been: it is remembered for `absolute` plus `idle`, so a slow request cannot undo a logout.
   */
  async createWithId(id: string, data: Data, options: SessionOwnerOptions = {}): Promise<boolean> {
    const write = toWrite('createWithId', id, data, options)
    if (id.length === 0 || id.length > MAX_KEY_LENGTH) {
      throw new KeyError(`A session id must have 1 to ${MAX_KEY_LENGTH} characters, got ${id.length}.`)
    }
    if (OWN_ID.test(id) || this.recentIds?.has(write.id)) return false
    const isCreated = await this.records.create(write, true)
    if (isCreated) this.recentIds?.add(write.id)
    return isCreated
  }

  /** A copy of the session's data, or `undefined` if it has ended or never was. Slides the idle window. */
  async get(id: string): Promise<Data | undefined> {
    const digested = digestId(id)
    const data = await this.records.get(digested)
    if (data === undefined) return undefined
    if (!OWN_ID.test(id)) this.recentIds?.add(digested)
    return decodeValue(data) as Data
  }

  /** Slides the idle window, and changes nothing else. False if the session has ended. */
  async touch(id: string): Promise<boolean> {
    return await this.records.touch(digestId(id))
  }

  /** Replaces the data, and the owner if one is given, and slides the idle window. False if it has ended. */
  async update(id: string, data: Data, options: SessionOwnerOptions = {}): Promise<boolean> {
    return await this.records.update(toWrite('update', id, data, options))
  }

  /** @internal Counts `absolute` from now, for a framework that keeps one id across a login. */
  async restart(id: string): Promise<boolean> {
    return await this.records.restart(digestId(id))
  }

  /** Moves the session to a new id, under the same absolute deadline. `undefined` if it has ended. */
  async rotate(id: string): Promise<string | undefined> {
    const from = digestId(id)
    let rotated = newId()
    while (!this.records.canRotate(from, digestId(rotated))) rotated = newId()
    return (await this.records.rotate(from, digestId(rotated))) ? rotated : undefined
  }

  /** Ends the session for good. False if it had already ended or never was. */
  async destroy(id: string): Promise<boolean> {
    return await this.records.destroy(digestId(id), !OWN_ID.test(id))
  }

  /** Logs the owner out everywhere, and says how many sessions that ended. */
  async destroyAll(owner: PatternKey): Promise<number> {
    return await this.records.destroyAll(digestOwner(owner))
  }
}

/** Declares a set of sessions that hold `Data`. */
export function createSessions<Data = unknown>(options: SessionsOptions): Sessions<Data> {
  return new Sessions(options)
}
