import { serverPace, setTimer } from '../../time/clock.js'

const SHORTEST_PAUSE_MS = 10
/** However many keys a process waits for, it asks about 2,000 a second at most. */
const PAUSE_PER_KEY_MS = 0.5

/** The reads that wait for other caches' loads. A message wakes them, and in case none comes they ask again. */
export class Waiters {
  private readonly byKey = new Map<string, Set<() => void>>()
  private count = 0

  /** `remainingMs` is what is left of the lease. If its holder has died, that is the time to take over. */
  wait(redisKey: string, waitedMs: number, remainingMs: number): Promise<void> {
    const pauseMs = Math.max(SHORTEST_PAUSE_MS, waitedMs / 2, ++this.count * PAUSE_PER_KEY_MS)
    const waiting = this.byKey.get(redisKey) ?? new Set()
    this.byKey.set(redisKey, waiting)
    return new Promise((resolve) => {
      const wake = () => {
        timer.cancel()
        this.count--
        if (waiting.delete(wake) && waiting.size === 0) this.byKey.delete(redisKey)
        resolve()
      }
      const timer = setTimer(serverPace, wake, Math.ceil(Math.min(pauseMs, remainingMs + 1)))
      timer.keepAlive(true)
      waiting.add(wake)
    })
  }

  wake(redisKeys: Iterable<string> = this.byKey.keys()): void {
    for (const redisKey of redisKeys) for (const wake of this.byKey.get(redisKey) ?? []) wake()
  }
}
