import { AsyncLocalStorage } from 'node:async_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import type { LoadContext } from 'stalebound'
import type { Dice } from '../dice.js'
import type { Read } from '../history.js'
import { errorWithCode } from './stage.js'

/** The database transaction that the caller is in, kept as an ORM would keep its connection. */
export const openTransaction = new AsyncLocalStorage<Read['inside']>()

export type SourceHealth = 'well' | 'slow' | 'failing' | 'hanging' | 'blocking' | 'bulky'

export function blockEventLoop(ms: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms)
}

/** How long the source takes to answer, and whether it does. */
export class Source {
  health: SourceHealth = 'well'

  constructor(private readonly dice: Dice) {}

  /** The data is read first and arrives late, which leaves the most time for it to be overtaken. */
  async deliver<Data>(data: Data, context?: LoadContext): Promise<Data> {
    const { dice, health } = this
    if (health === 'hanging' && dice.chance(0.5)) {
      // Some loaders heed the signal, and some never settle.
      await (dice.chance(0.5) ? sleep(60_000, undefined, { signal: context?.signal }) : new Promise(() => {}))
    }
    if (health === 'blocking' && dice.chance(0.02)) {
      this.health = 'well'
      // The longest outlast a lease.
      blockEventLoop(dice.between(100, 2200))
    }
    if (health === 'slow') await sleep(dice.between(50, 600))
    else if (dice.chance(0.7)) await sleep(dice.between(0, dice.chance(0.1) ? 120 : 10))
    if (dice.chance(health === 'failing' ? 0.9 : 0.005)) throw errorWithCode('SOURCE_FAILED')
    return data
  }
}
