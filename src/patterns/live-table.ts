import type { MemoryStore } from '../backends/memory/store.js'
import { CapacityError, OptionError } from '../errors.js'
import { ExpiringMap } from '../memory/expiring-map.js'
import { type Clock, systemClock } from '../time/clock.js'
import { bytesOfPrimitive } from '../values/size.js'
import type { PatternOptions } from './arguments.js'
import { liveShare } from './live-share.js'

/** How a pattern's in-process state is kept. `label` names the pattern in errors. */
export interface MemorySettings {
  readonly label: string
  readonly clock: Clock
  readonly maxEntries: number
}

export function memorySettings(label: string, options: Omit<PatternOptions, 'store'>): MemorySettings {
  return { label, clock: options.clock ?? systemClock, maxEntries: options.maxEntries ?? 1_000_000 }
}

/** The state behind every pattern with this label on the store. The first to be declared sets it up. */
export function sharedState<State>(
  store: MemoryStore,
  label: string,
  options: PatternOptions,
  create: (settings: MemorySettings) => State,
): State {
  const { settings, state } = store.shared(label, () => {
    const settings = memorySettings(label, options)
    return { settings, state: create(settings) }
  })
  for (const name of ['clock', 'maxEntries'] as const) {
    if (options[name] === undefined || options[name] === settings[name]) continue
    throw new OptionError(
      `${label} is already on this store with another ${name}. Give the same one, or use another memoryStore().`,
    )
  }
  return state
}

export function storeFull({ label, maxEntries }: MemorySettings, what: string): CapacityError {
  return new CapacityError(`${label} holds ${maxEntries} live ${what}. Raise maxEntries, or use Redis.`)
}

/** A row, and its place in the table and the index. */
const ROW_BYTES = 128

export const bytesOfRow = (key: unknown, text: string) =>
  ROW_BYTES + bytesOfPrimitive(key) + bytesOfPrimitive(text)

export function heapFull({ label }: MemorySettings): CapacityError {
  return new CapacityError(
    `${label} has no room: the sessions and keys in this process take a quarter of the heap limit. ` +
      'Raise --max-old-space-size, or use Redis.',
  )
}

/** A table that never evicts: a forgotten lock, count or session would break the pattern's promise. */
export class LiveTable<Value> extends ExpiringMap<Value> {
  /** With `bytesOf` it counts toward `liveShare`, where a writer must take room before the table grows. */
  constructor(
    readonly settings: MemorySettings,
    bytesOf?: (row: { key: unknown; value: Value }) => number,
  ) {
    super({ clock: settings.clock, maxEntries: settings.maxEntries, whenFull: 'refuse', bytesOf })
    if (bytesOf) liveShare.join(this)
  }

  freeSomeExpired(): boolean {
    return this.sweepOneBlock(this.settings.clock.now())
  }

  /** Adds or replaces an entry, or throws if there is no room. One that has already expired is deleted. */
  put(key: string, value: Value, now: number, expiresAt: number): void {
    if (expiresAt <= now) this.delete(key)
    else if (!this.set(key, value, now, expiresAt)) throw storeFull(this.settings, 'entries')
  }
}
