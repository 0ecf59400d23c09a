import type { Cache, Resource } from '../../index.js'
import { setTimer, systemClock } from '../../time/clock.js'

/** Next.js never says that a render failed or will not be cached, so a turn also ends after this long. */
const LONGEST_TURN_MS = 1000

interface Turn {
  readonly key: string
  /** Resolves with whether the turn was ended in time. */
  hold(): Promise<boolean>
}

/**
 * Lets instances that miss the same key wait for one render. A turn is a load, so the cache grants one at a time.
 * One that runs out is the only kind that is cached, and for that minute nobody waits for the key.
 */
export class Turns {
  private readonly turns: Resource<Turn, boolean>
  /** Requests in one process share a turn, since Next.js joins their renders itself. */
  private readonly asked = new Map<string, { granted: Promise<void>; end?: () => void }>()

  constructor(name: string, cache: Cache) {
    this.turns = cache.resource(`${name}:turn`, {
      maxStaleness: '1m',
      key: ({ key }: Turn) => key,
      load: (turn: Turn) => turn.hold(),
      ttl: (wasEnded) => (wasEnded ? 0 : '1m'),
      refreshAhead: false,
    })
  }

  /** Resolves when no other instance's render of the key is worth waiting for. */
  take(key: string): Promise<void> {
    const known = this.asked.get(key)
    if (known) return known.granted
    let grant!: () => void
    const asked: { granted: Promise<void>; end?: () => void } = {
      granted: new Promise((resolve) => {
        grant = resolve
      }),
    }
    const hold = () =>
      new Promise<boolean>((resolve) => {
        const timer = setTimer(systemClock, () => resolve(false), LONGEST_TURN_MS)
        asked.end = () => {
          timer.cancel()
          resolve(true)
        }
        grant()
      })
    const forget = () => {
      this.asked.delete(key)
      grant()
    }
    this.asked.set(key, asked)
    this.turns.get({ key, hold }).then(forget, forget)
    return asked.granted
  }

  end(key: string): void {
    this.asked.get(key)?.end?.()
  }
}
