import { setTimeout as sleep } from 'node:timers/promises'
import { MS } from '../history.js'
import type { Stage } from './stage.js'

const BEAT_MS = 200
/** A lease is renewed every 450 ms and lasts 1.7 s. While no beat is later than this, each renewal is in time. */
const STALL = (BEAT_MS + 500) * MS
/** Retrying the failed invalidations takes a pause and a few round trips, and the instance skips Redis meanwhile. */
const BEATS_TO_RECOVER = 10

/**
 * When one instance last had a reason to act by itself, which the history would not show otherwise. A beat is a
 * timer and a round trip, as a lease's renewal is, so it is late under a freeze, an overload or a slow link alike.
 */
export class Troubles {
  private readonly shardsDown = new Set<string>()
  private cutOffAt = -Infinity
  private recoveredAt = -Infinity
  private beatsToRecover = 0
  private stalledAt = -Infinity
  private beatAt: number
  private isBeating = true

  constructor(private readonly stage: Stage) {
    const { store } = stage
    this.beatAt = stage.now()
    void this.keepBeating()
    if (store.kind !== 'redis') return
    store.on('store-error', () => this.noteCutOff())
    store.on('store-down', ({ shard }) => this.shardsDown.add(shard))
    store.on('store-up', ({ shard }) => {
      this.shardsDown.delete(shard)
      this.noteCutOff()
    })
  }

  noteCutOff(): void {
    this.cutOffAt = this.stage.now()
    this.beatsToRecover = BEATS_TO_RECOVER
  }

  wasCutOffSince(time: number): boolean {
    return this.shardsDown.size > 0 || this.cutOffAt >= time
  }

  wasCutOffOrRecoveringSince(time: number): boolean {
    return this.wasCutOffSince(time) || this.beatsToRecover > 0 || this.recoveredAt >= time
  }

  hasStalledSince(time: number): boolean {
    return this.stalledAt >= time || this.stage.now() - this.beatAt > STALL
  }

  stop(): void {
    this.isBeating = false
  }

  private async keepBeating(): Promise<void> {
    const { store, now } = this.stage
    for (await sleep(BEAT_MS); this.isBeating; await sleep(BEAT_MS)) {
      await store.ping().catch(() => {})
      if (now() - this.beatAt > STALL) this.stalledAt = now()
      this.beatAt = now()
      if (this.beatsToRecover > 0 && --this.beatsToRecover === 0) this.recoveredAt = now()
    }
  }
}
