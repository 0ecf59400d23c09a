import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from 'stalebound'
import { MS } from '../history.js'
import type { Action, Stage } from './stage.js'
import type { Troubles } from './troubles.js'

const NEW_KEY_EVERY = 200 * MS
/** Longer than a lease that is not renewed. */
const SLOW_LOAD_MS = 2200
/** Longer than the store's timeout, so a value that did not reach Redis has shown as a trouble by then. */
const COMMIT_MS = 400
const LOOK_EVERY = 1000 * MS
/** Enough to fall in every partition. */
const LOOKED_KEYS = Array.from({ length: 80 }, (_, key) => key)

/** All instances ask for the same new key at about the same time, and nothing invalidates it. */
export class Stampede {
  readonly cache
  private readonly resource
  private readonly unused
  private lookedAt = -Infinity
  private readonly askedAt = new Map<number, number>()

  constructor(
    private readonly stage: Stage,
    private readonly troubles: Troubles,
  ) {
    // Its own namespace, so that no unconfirmed invalidation keeps it away from Redis.
    this.cache = createCache({ store: stage.store, namespace: 'stampede' })
    this.unused = this.cache.resource('unused', { maxStaleness: '1s' })
    this.resource = this.cache.resource('once', {
      maxStaleness: '10s',
      jitter: 'off',
      refreshAhead: false,
      // Beyond any step of the clock. After a load has failed, each waiter may try for itself.
      loadTimeout: '24h',
      load: (key: number) => this.load(key),
    })
  }

  actions(): Action[] {
    return [{ operation: 'read', weight: 20, run: () => Promise.all([this.ask(), this.lookAround()]) }]
  }

  /** In a quiet partition, a step of the server's clock would otherwise start an epoch at any later time. */
  private async lookAround(): Promise<void> {
    if (this.stage.now() - this.lookedAt < LOOK_EVERY) return
    this.lookedAt = this.stage.now()
    await Promise.all(LOOKED_KEYS.map((key) => this.unused.peek(key)))
  }

  private async ask(): Promise<void> {
    const start = this.stage.now()
    const key = Math.floor(start / NEW_KEY_EVERY)
    if (this.askedAt.has(key)) return
    this.askedAt.set(key, start)
    await Promise.all([this.resource.get(key), this.resource.get(key)]).finally(() =>
      this.askedAt.delete(key),
    )
  }

  private async load(key: number): Promise<number> {
    const { by, now, record } = this.stage
    const start = this.askedAt.get(key) ?? 0
    await sleep(key % 5 === 0 ? SLOW_LOAD_MS : 80)
    setTimeout(() => {
      const [wasCutOff, hasStalled] = [
        this.troubles.wasCutOffSince(start),
        this.troubles.hasStalledSince(start),
      ]
      record({ kind: 'load', by, key, wasCutOff, hasStalled, start, end: now() })
    }, COMMIT_MS)
    return key
  }
}
