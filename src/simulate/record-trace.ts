import { createHmac, randomBytes } from 'node:crypto'
import type { Writable } from 'node:stream'
import { clearTag, keyTag } from '../backends/tags.js'
import type { Cache } from '../cache/cache-type.js'
import type { CacheEventOf } from '../cache/events.js'
import { OptionError } from '../errors.js'
import { ExpiringMap } from '../memory/expiring-map.js'
import { checkFunction, checkOptionNames } from '../options.js'
import { type Clock, checkClock, wallNow } from '../time/clock.js'
import { fingerprint } from '../ttl/fingerprint.js'
import { isSampled, MAX_DISORDER, parseSample, type TraceEvent, VERSION_COLUMN } from './trace.js'

/** The options of `recordTrace`. */
export interface RecordTraceOptions {
  /** The share of keys to record, as `'10%'` or `0.1`. A key is recorded fully or not at all. Default: all. */
  sample?: `${number}%` | number | undefined
  /** The secret that keys are hashed with, so that several recordings agree. Default: random, and never shown. */
  salt?: string | undefined
  /** Picks what counts as a change, for values with a field that differs on every load. Default: all of it. */
  fingerprint?: ((value: unknown, resource: string) => unknown) | undefined
  /** The cache's clock, if it was given one. */
  clock?: Clock | undefined
}

/** A recording under way. */
export interface TraceRecording {
  /** The rows handed to the stream. */
  readonly rows: number
  /** The rows lost because the stream was behind, had failed or had ended. */
  readonly dropped: number
  /** Stops recording. The stream stays open: end it yourself. */
  stop(): void
}

interface LastLoad {
  readonly startedAt: number
  readonly fingerprint: number
  /** Its own, those of the values that it was built from, and its resource's. */
  readonly tags: readonly string[]
  /** How many invalidations came before it. */
  readonly sweeps: number
  expiresAt: number
}

interface KeyState {
  readonly hashedKey: string
  lastLoad?: LastLoad | undefined
  /** When a read first missed the last load's value, though that had not expired. */
  droppedAt?: number | undefined
}

interface AboutKey {
  resource: string
  key: string
}

const OPTION_NAMES = ['sample', 'salt', 'fingerprint', 'clock'] satisfies (keyof RecordTraceOptions)[]
const MIN_SALT_LENGTH = 16
const MAX_TRACKED_KEYS = 100_000
/** @internal */
export const MAX_BACKLOG_BYTES = 4 * 2 ** 20
/** A row is dated back by two of these at most, which keeps it within the disorder that the reader allows. */
const ROWS_PER_MARK = MAX_DISORDER / 2

class Recorder implements TraceRecording {
  rows = 0
  dropped = 0
  private droppedAndNoted = 0
  private readonly clock: Clock
  private readonly wallOffset: number
  private readonly share: number
  private readonly salt: string | Buffer
  private readonly pick: NonNullable<RecordTraceOptions['fingerprint']>
  private readonly keys: ExpiringMap<KeyState>
  /** A tag does not name the keys that it drops, so invalidations are numbered, and looked up at a key's next miss. */
  private sweeps = 0
  private readonly sweptTags: ExpiringMap<number>
  private marks: [earlier: number, later: number] = [-Infinity, -Infinity]
  private readonly subscriptions: (() => void)[]

  constructor(
    cache: Pick<Cache, 'on'>,
    private readonly stream: Writable,
    options: RecordTraceOptions,
  ) {
    this.clock = checkClock('recordTrace: clock', options.clock)
    this.wallOffset = wallNow(this.clock) - this.clock.now()
    this.share = parseSample('recordTrace: sample', options.sample)
    this.salt = options.salt ?? randomBytes(32)
    this.pick = checkFunction('recordTrace: fingerprint', options.fingerprint ?? ((value) => value))
    this.keys = new ExpiringMap({ clock: this.clock, maxEntries: MAX_TRACKED_KEYS, whenFull: 'evict' })
    this.sweptTags = new ExpiringMap({ clock: this.clock, maxEntries: MAX_TRACKED_KEYS, whenFull: 'evict' })

    // A full disk must not bring the application down.
    stream.on('error', (error) => process.emitWarning(`recordTrace: the stream failed: ${error.message}`))
    stream.write(`time,op,key,${VERSION_COLUMN.prefix}${VERSION_COLUMN.version}\n`)
    this.subscriptions = [
      cache.on('hit', (event) => this.read(event)),
      cache.on('miss', (event) => this.missed(event)),
      cache.on('load', (event) => this.loaded(event)),
      cache.on('evict', (event) => this.evicted(event)),
      cache.on('invalidate', (event) => {
        this.sweep(keyTag(event.resource, event.key))
        this.invalidated(this.stateOf(event))
      }),
      cache.on('invalidate-tag', ({ tag }) => this.sweep(tag)),
      cache.on('clear', ({ resource }) => this.sweep(clearTag(resource))),
    ]
  }

  stop = (): void => {
    for (const unsubscribe of this.subscriptions) unsubscribe()
    this.keys.clear()
    this.sweptTags.clear()
  }

  private read(event: AboutKey): void {
    const state = this.stateOf(event)
    if (state) this.write(this.clock.now(), 'read', state)
  }

  private missed(event: AboutKey): void {
    const state = this.stateOf(event)
    if (state === undefined) return
    const { lastLoad } = state
    const now = this.clock.now()
    if (lastLoad !== undefined) {
      const isSwept = lastLoad.tags.some((tag) => (this.sweptTags.get(tag, now) ?? 0) > lastLoad.sweeps)
      if (isSwept) this.invalidated(state)
      else if (now < lastLoad.expiresAt) state.droppedAt ??= now
    }
    this.write(now, 'read', state)
  }

  private sweep(tag: string): void {
    this.sweptTags.set(tag, ++this.sweeps, this.clock.now(), Infinity)
  }

  private evicted(event: AboutKey): void {
    const lastLoad = this.stateOf(event)?.lastLoad
    if (lastLoad) lastLoad.expiresAt = -Infinity
  }

  private invalidated(state: KeyState | undefined): void {
    if (state === undefined) return
    // Otherwise the next load would reveal the same change again.
    state.lastLoad = undefined
    this.write(this.clock.now(), 'invalidate', state)
  }

  private loaded(event: CacheEventOf<'load'>): void {
    const state = this.stateOf(event)
    if (state === undefined) return
    const { lastLoad: previous, droppedAt } = state
    const now = this.clock.now()
    const startedAt = now - event.durationMs
    state.droppedAt = undefined
    state.lastLoad = {
      startedAt,
      fingerprint: fingerprint(this.pick(event.value, event.resource)),
      tags: [clearTag(event.resource), ...(event.tags ?? [])],
      sweeps: this.sweeps,
      expiresAt: now + event.keptMs,
    }
    if (previous === undefined || previous.fingerprint === state.lastLoad.fingerprint) return
    // A changed value that went early was invalidated: by another process, or by a feed.
    if (droppedAt !== undefined) this.write(Math.max(droppedAt - 1, this.marks[0]), 'invalidate', state)
    // The change fell somewhere between the loads. Dated now, it would seem to have made no read stale.
    else this.write(Math.max((previous.startedAt + startedAt) / 2, this.marks[0]), 'write', state)
  }

  private stateOf({ resource, key }: AboutKey): KeyState | undefined {
    if (!isSampled(key, this.share)) return undefined
    const name = `${resource.length}:${resource}${key}`
    const now = this.clock.now()
    let state = this.keys.get(name, now)
    if (state === undefined) {
      const hash = createHmac('sha256', this.salt).update(name).digest().toString('base64url', 0, 12)
      // Nothing that would need quotes, or that a spreadsheet would take for a formula.
      state = { hashedKey: `${resource.replace(/^-|[^\w.-]/g, '_')}:${hash}` }
      this.keys.set(name, state, now, Infinity)
    }
    return state
  }

  private write(time: number, op: TraceEvent['op'], { hashedKey }: KeyState): void {
    const { stream } = this
    if (!stream.writable || stream.writableLength >= MAX_BACKLOG_BYTES) {
      this.dropped++
      return
    }
    let note = this.rows === 0 && this.share < 1 ? `sample=${this.share}` : ''
    if (this.dropped > this.droppedAndNoted)
      note = `${note} dropped=${this.dropped - this.droppedAndNoted}`.trim()
    this.droppedAndNoted = this.dropped
    stream.write(`${Math.round(time + this.wallOffset) / 1000},${op},${hashedKey},${note}\n`)
    if (++this.rows % ROWS_PER_MARK === 0) this.marks = [this.marks[1], this.clock.now()]
  }
}

/**
 * Writes a cache's reads and changes to `stream`, as a trace for `stalebound simulate`. Keys are hashed and
 * values are never written. It never waits for the stream: beyond a backlog of 4 MiB, rows are dropped and counted.
 */
export function recordTrace(
  cache: Pick<Cache, 'on'>,
  stream: Writable,
  options: RecordTraceOptions = {},
): TraceRecording {
  checkOptionNames('recordTrace', options, OPTION_NAMES)
  if (typeof cache?.on !== 'function' || typeof stream?.write !== 'function') {
    throw new OptionError(
      "recordTrace takes a cache and a stream, such as fs.createWriteStream('trace.csv').",
    )
  }
  const { salt } = options
  if (salt !== undefined && (typeof salt !== 'string' || salt.length < MIN_SALT_LENGTH)) {
    throw new OptionError(
      `recordTrace: salt must be a secret string of ${MIN_SALT_LENGTH} characters or more.`,
    )
  }
  return new Recorder(cache, stream, options)
}
