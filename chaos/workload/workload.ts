import { setTimeout as sleep } from 'node:timers/promises'
import { CacheWorkload } from './cache.js'
import { caller, TENANTS } from './context.js'
import { limitActions, lockActions, sessionActions } from './patterns.js'
import { Source } from './source.js'
import type { Action, Stage } from './stage.js'
import { Stampede } from './stampede.js'
import { Troubles } from './troubles.js'

const TICK_MS = 10
/** Counted in this process's own ticks, so that time spent stopped or starved is not held against a call. */
const HANG_TICKS = 3000
const MAX_RUNNING = 5000
/** The most ticks' worth of calls that are made up for after a late tick. */
const MAX_CATCH_UP = 8

/** Starts calls at a steady rate, whether or not earlier ones have ended. An action's weight is its calls a second. */
export class Workload {
  readonly source: Source
  readonly troubles: Troubles
  readonly stampede: Stampede
  readonly cached: CacheWorkload
  private readonly draw: () => Action
  private readonly callsPerTick: number
  private readonly running = new Set<{ what: string; tick: number }>()
  private readonly timer = setInterval(() => this.tick(), TICK_MS)
  private ticks = 0
  private callsDue = 0
  private tickedAt: number
  private isStarting = true

  constructor(
    private readonly stage: Stage,
    readsPerSecond: number,
    more: Action[] = [],
    /** Scales the usual mix, but not the stampede or `more`. */
    share = 1,
  ) {
    this.source = new Source(stage.dice)
    this.troubles = new Troubles(stage)
    this.cached = new CacheWorkload(stage, this.source, this.troubles)
    this.stampede = new Stampede(stage, this.troubles)
    const usual = [
      ...this.cached.actions(readsPerSecond),
      ...[sessionActions, limitActions, lockActions].flatMap((actionsOn) => actionsOn(stage)),
    ].map((action) => ({ ...action, weight: share * action.weight }))
    const actions = [...usual, ...this.stampede.actions(), ...more]
    this.draw = stage.dice.weighted(actions)
    this.callsPerTick = (actions.reduce((sum, { weight }) => sum + weight, 0) * TICK_MS) / 1000
    this.tickedAt = stage.now()
  }

  /** Resolves once every shard has confirmed a call, or reports a hang. */
  async reachRedis(): Promise<void> {
    const call = { what: 'reaching Redis after the faults', tick: this.ticks }
    this.running.add(call)
    while (this.running.has(call)) {
      await this.cached.clear('brief').then(
        () => this.running.delete(call),
        () => sleep(50),
      )
    }
  }

  /** Starts no more calls, and waits until each has ended or is reported as a hang. */
  async drain(): Promise<void> {
    this.isStarting = false
    while (this.running.size > 0) await sleep(TICK_MS)
    clearInterval(this.timer)
  }

  async close(): Promise<void> {
    this.troubles.stop()
    await Promise.all([this.cached.cache.close(), this.stampede.cache.close()])
  }

  private tick(): void {
    const { by, now, record } = this.stage
    this.ticks++
    for (const call of this.running) {
      if (this.ticks - call.tick < HANG_TICKS) break
      this.running.delete(call)
      record({ kind: 'mishap', rule: 'hang', by, detail: `No end to ${call.what}.`, end: now() })
    }
    const ticksDue = Math.min(MAX_CATCH_UP, (now() - this.tickedAt) / 1000 / TICK_MS)
    this.tickedAt = now()
    if (!this.isStarting) return
    for (this.callsDue += ticksDue * this.callsPerTick; this.callsDue >= 1; this.callsDue--)
      if (this.running.size < MAX_RUNNING) this.start(this.draw())
  }

  private start({ operation, run }: Action): void {
    const { by, dice, now, record } = this.stage
    const call = { what: operation, tick: this.ticks }
    const start = this.tickedAt
    this.running.add(call)
    caller.run({ tenant: dice.between(0, TENANTS), keys: [] }, run).then(
      () => this.running.delete(call),
      (error) => {
        this.running.delete(call)
        const message = String(error?.message)
        record({ kind: 'failure', by, operation, code: String(error?.code), message, start, end: now() })
      },
    )
  }
}
