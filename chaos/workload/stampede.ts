import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from 'stalebound'
import { MS } from '../history.js'
import type { Action, Stage } from './stage.js'

const NEW_KEY_EVERY = 200 * MS

/** All processes ask for the same new key at about the same time, and nothing invalidates it. */
export class Stampede {
  readonly cache
  private readonly resource
  private readonly asking = new Map<number, { start: number; troubles: number }>()
  private readonly shardsDown = new Set<string>()
  private troubles = 0

  constructor(private readonly stage: Stage) {
    const { store } = stage
    // Its own namespace, so that no unconfirmed invalidation keeps it away from Redis.
    this.cache = createCache({ store, namespace: 'stampede' })
    this.resource = this.cache.resource('once', {
      maxStaleness: '10s',
      jitter: 'off',
      refreshAhead: false,
      load: (key: number) => this.load(key),
    })
    if (store.kind !== 'redis') return
    store.on('store-error', () => this.noteTrouble())
    store.on('store-down', ({ shard }) => this.shardsDown.add(shard))
    store.on('store-up', ({ shard }) => {
      this.shardsDown.delete(shard)
      this.noteTrouble()
    })
  }

  actions(): Action[] {
    return [{ operation: 'read', weight: 20, run: () => this.ask() }]
  }

  /** Says that this process has a reason to load by itself. */
  noteTrouble(): void {
    this.troubles++
  }

  private async ask(): Promise<void> {
    const start = this.stage.now()
    const key = Math.floor(start / NEW_KEY_EVERY)
    if (this.asking.has(key)) return
    this.asking.set(key, { start, troubles: this.troubles })
    await Promise.all([this.resource.get(key), this.resource.get(key)]).finally(() => this.asking.delete(key))
  }

  private load(key: number): Promise<number> {
    const { by, now, record } = this.stage
    const { start = 0, troubles } = this.asking.get(key) ?? {}
    const wasCutOff = troubles !== this.troubles || this.shardsDown.size > 0
    record({ kind: 'load', by, key, wasCutOff, start, end: now() })
    return sleep(80, key)
  }
}
