import { type Cache, createCache, type Entry, type Resource, StoreError } from '../../index.js'
import { warnOf } from '../../listeners.js'
import { inNoContext } from '../../no-context.js'
import { steadyNow } from '../../time/clock.js'
import { startWithFills } from './fills.js'
import type { Settings } from './options.js'
import { type Durations, Tags, tagNames } from './tags.js'
import { Turns } from './turns.js'

/** Change it with the shape of `Stored`, or of what a handler puts there. */
const FORMAT = 1
/** A time of the store's that was taken longer than this before a render began is too early to date it by. */
const READING_LIFE_MS = 1000

/** What Next.js has rendered or fetched. */
export interface Result<Value> {
  readonly value: Value
  readonly tags: readonly string[]
  /** How long it is of any use. */
  readonly lifeMs: number
}

interface Stored<Value> extends Result<Value> {
  /** When its work began, by the store's time. */
  readonly startedAt: number
  /** From then until it was stored. */
  readonly tookMs: number
}

export interface Hit<Value> {
  readonly stored: Stored<Value>
  /** The time since it was stored. */
  readonly ageMs: number
  readonly isStale: boolean
}

/** The store's time, and when this process heard it, by `steadyNow`. */
interface Reading {
  readonly storeTime: number
  readonly at: number
}

/**
 * One handler's entries. Next.js renders between its `get` and its `set`, and may make either call without the other.
 * So each entry carries the store's time at the start of its render, and each read holds that against its tags'
 * history. No method rejects, since that would fail the request. All run outside the request's async context, where
 * Next.js would take the cache's `Date.now()` for the page's and give up its prerender.
 */
export class Entries<Value> {
  private readonly cache: Cache
  private readonly tags: Tags
  private readonly turns: Turns
  private readonly shared: Resource<string, Stored<Value> | undefined>
  /** Shields the source while the store is away, for as long as a near copy may outlive an invalidation. */
  private readonly sheltered: Resource<string, Stored<Value> | undefined>
  /** Taken at each miss, just before Next.js renders. */
  private readonly readings: Resource<string, Reading | undefined>
  private readonly saving = new Map<string, Promise<void>>()
  private readonly reported = new Set<unknown>()
  private revalidatedAt = -Infinity

  constructor(
    name: string,
    private readonly settings: Settings,
  ) {
    const { cache, keepMs } = settings
    const local = createCache({ commitWindow: '0s' })
    const options = {
      maxStaleness: { milliseconds: keepMs },
      load: (_key: string): Stored<Value> | undefined => undefined,
      ttl: (stored: Stored<Value> | undefined) => ({ milliseconds: Math.min(stored?.lifeMs ?? 0, keepMs) }),
      // Next.js changes no part of an entry, so every request can share one, Buffers and all.
      freeze: false,
      refreshAhead: false,
      jitter: 'off',
      version: FORMAT,
    } as const
    this.cache = cache
    this.tags = new Tags(name, settings)
    this.turns = new Turns(name, cache)
    this.shared = cache.resource(name, options)
    this.sheltered = local.resource('sheltered', options)
    this.readings = local.resource<string, Reading | undefined>('reading', {
      maxStaleness: '1m',
      load: () => undefined,
    })
  }

  /** `moreTags` are the reader's own, such as those of its path. After a miss, Next.js is expected to render. */
  find(key: string, moreTags?: readonly string[]): Promise<Hit<Value> | undefined> {
    return inNoContext(async () => {
      try {
        if (this.saving.size > 0) await this.saving.get(key)
        const hit = await this.judge(await this.shared.getEntry(key), moreTags)
        return hit ?? (await this.afterMiss(key, moreTags))
      } catch (error) {
        this.report(error)
        return undefined
      }
    })
  }

  /**
   * Stores what `produce` gives, with when its work began by `steadyNow`, or the hit that it only repeats. Reads of
   * the key in this process wait for that.
   */
  save(
    key: string,
    produce: () => Promise<[Result<Value>, origin: number | Hit<Value>] | undefined>,
  ): Promise<void> {
    const saving: Promise<void> = inNoContext(() =>
      produce()
        .then((produced) => produced && this.store(key, ...produced))
        .catch((error) => this.report(error))
        .finally(() => {
          if (this.saving.get(key) === saving) this.saving.delete(key)
          this.turns.end(key)
        }),
    )
    this.saving.set(key, saving)
    return saving
  }

  async revalidate(tags: readonly string[], durations: Durations): Promise<void> {
    // Next.js joins a page's tags with commas, so the page knows such a tag only by its parts.
    const names = new Set(tagNames(tags.flatMap((tag) => [tag, tag.split(',').find(Boolean) ?? ''])))
    if (names.size === 0) return
    this.revalidatedAt = steadyNow()
    await inNoContext(() => {
      const marking = [...names].map((tag) =>
        this.tags.revalidate(tag, durations).catch((error) => this.report(error)),
      )
      return Promise.all([this.sheltered.clear(), ...marking])
    })
  }

  private async afterMiss(key: string, moreTags?: readonly string[]): Promise<Hit<Value> | undefined> {
    const sheltered = await this.sheltered.peek(key)
    if (sheltered?.value) return { stored: sheltered.value, ageMs: sheltered.ageMs, isStale: false }
    await this.turns.take(key)
    const [hit, reading] = await Promise.all([
      this.shared.peek(key).then((entry) => this.judge(entry, moreTags)),
      this.readStoreTime(),
    ])
    if (hit) this.turns.end(key)
    else if (reading) await this.readings.set(key, reading)
    return hit
  }

  private async judge(
    entry: Entry<Stored<Value> | undefined> | undefined,
    moreTags?: readonly string[],
  ): Promise<Hit<Value> | undefined> {
    if (entry?.value === undefined) return undefined
    const { value: stored, ageMs } = entry
    const { startedAt, tookMs } = stored
    const tags = moreTags ? [...stored.tags, ...tagNames(moreTags)] : stored.tags
    const freshness = await this.tags.judge(tags, { startedAt, now: startedAt + tookMs + ageMs })
    return freshness === 'expired' ? undefined : { stored, ageMs, isStale: freshness === 'stale' }
  }

  private async store(key: string, result: Result<Value>, origin: number | Hit<Value>): Promise<void> {
    const tags = tagNames(result.tags)
    const beganAt = typeof origin === 'number' ? startWithFills(origin, tags) : -Infinity
    const [now, atMiss, present] = await Promise.all([
      this.readStoreTime(),
      this.readings.peek(key),
      this.shared.peek(key),
    ])
    if (now === undefined) return this.shelter(key, result, beganAt)
    const startedAt =
      typeof origin === 'number' ? dated(beganAt, atMiss?.value, now) : origin.stored.startedAt
    // A slow render must not replace what a later one has stored.
    if (present?.value && present.value.startedAt > startedAt) return
    await this.shared.set(key, { ...result, tags, startedAt, tookMs: now.storeTime - startedAt })
  }

  private async shelter(key: string, result: Result<Value>, beganAt: number): Promise<void> {
    const tookMs = steadyNow() - beganAt
    const lifeMs = Math.min(result.lifeMs, this.settings.lagMs - tookMs)
    if (lifeMs < 1 || beganAt <= this.revalidatedAt) return
    await this.sheltered.set(key, { ...result, lifeMs, startedAt: -Infinity, tookMs })
  }

  /** Undefined while the store is away. */
  private async readStoreTime(): Promise<Reading | undefined> {
    try {
      return { storeTime: await this.cache.storeTime(), at: steadyNow() }
    } catch (error) {
      this.report(error)
      return undefined
    }
  }

  /** Each kind of failure is printed once. The store has its own events. */
  private report(error: unknown): void {
    const kind = (error as Error | undefined)?.constructor
    if (error instanceof StoreError || this.reported.has(kind)) return
    this.reported.add(kind)
    warnOf(error)
  }
}

/** The store's time when the work began, or earlier. Counting back allows for a clock of whole milliseconds. */
function dated(beganAt: number, atMiss: Reading | undefined, now: Reading): number {
  const { storeTime, at } = atMiss && atMiss.at > beganAt - READING_LIFE_MS ? atMiss : now
  return at <= beganAt ? storeTime : storeTime - (at - beganAt) - 1
}
