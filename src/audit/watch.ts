import { sleep } from '../time/clock.js'
import type { Key, Query, Server } from './server.js'
import type { Throttle } from './throttle.js'

/** Per server: this many keys at random, and as many that the scan found notable. */
const SAMPLE_SIZE = 5000
const MAX_KEY_LENGTH = 1024
const MIN_ROUNDS = 4
const LONGEST_PAUSE_MS = 1000
/** Once could be an ordinary write. */
const EXTENSIONS_TO_REPORT = 2
const CLOCK_SLACK_MS = 20

/** What has been seen of one key's expiry. Redis read each TTL at some moment of a round trip. */
export class Expiry {
  extensions = 0
  private earliest = -Infinity
  private latest = -Infinity

  observe(ttlMs: number, sentAt: number, answeredAt: number): void {
    const hasMoved = sentAt + ttlMs > this.latest + CLOCK_SLACK_MS
    // A key that had expired, or nearly, was reloaded. Only one with time to spare was extended.
    const hadTimeLeft = this.earliest - answeredAt > ttlMs / 4
    if (ttlMs >= 0 && hasMoved && hadTimeLeft) this.extensions++
    this.earliest = ttlMs < 0 ? -Infinity : sentAt + ttlMs
    this.latest = answeredAt + ttlMs
  }
}

/** A bounded sample of one server's keys, whose TTLs are read again and again. */
export class Watchlist {
  private readonly notable: Key[] = []
  private readonly random: Key[] = []
  private offered = 0

  get size(): number {
    return this.notable.length + this.random.length
  }

  offer(key: Key, isNotable: boolean): void {
    if (key.length > MAX_KEY_LENGTH) return
    if (isNotable && this.notable.length < SAMPLE_SIZE) {
      this.notable.push(key)
      return
    }
    const place = this.offered++ < SAMPLE_SIZE ? this.random.length : Math.floor(Math.random() * this.offered)
    if (place < SAMPLE_SIZE) this.random[place] = key
  }

  /** Resolves with the keys whose expiry kept moving later. */
  async watch(server: Server, throttle: Throttle, durationMs: number, onProgress: (share: number) => void) {
    const { clock, batch } = throttle
    const watched = [...this.notable, ...this.random].map((key) => ({ key, expiry: new Expiry() }))
    const startedAt = clock.now()
    for (let round = 1; ; round++) {
      for (let from = 0; from < watched.length; from += batch) {
        const part = watched.slice(from, from + batch)
        await throttle.pass(part.length)
        const sentAt = clock.now()
        const replies = await server.ask(part.map(({ key }): Query => ['pttl', key]))
        const answeredAt = clock.now()
        for (const [i, [error, ttlMs]] of replies.entries()) {
          if (!error) part[i]?.expiry.observe(ttlMs as number, sentAt, answeredAt)
        }
      }
      const elapsedMs = clock.now() - startedAt
      onProgress(elapsedMs / durationMs)
      if (round >= MIN_ROUNDS && elapsedMs >= durationMs) break
      await sleep(clock, Math.min(durationMs / 10, LONGEST_PAUSE_MS))
    }
    return watched.filter(({ expiry }) => expiry.extensions >= EXTENSIONS_TO_REPORT).map(({ key }) => key)
  }
}
