import { MS } from '../history.js'
import type { Stage } from './stage.js'

/** A lease is renewed every 450 ms and lasts 1.7 s, so it outlives any shorter pause. */
const STALL = 1000 * MS

/** When one instance last had a reason to act by itself, which the history would not show otherwise. */
export class Troubles {
  private readonly shardsDown = new Set<string>()
  private cutOffAt = -Infinity
  private stalledAt = -Infinity
  private ranAt: number

  constructor(private readonly stage: Stage) {
    const { store } = stage
    this.ranAt = stage.now()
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
  }

  noteRunning(): void {
    const now = this.stage.now()
    if (now - this.ranAt > STALL) this.stalledAt = now
    this.ranAt = now
  }

  wasCutOffSince(time: number): boolean {
    return this.shardsDown.size > 0 || this.cutOffAt >= time
  }

  hasStalledSince(time: number): boolean {
    this.noteRunning()
    return this.stalledAt >= time
  }
}
