import type { Backend, History } from '../backends/backend.js'
import { OptionError } from '../errors.js'
import type { RecentChanges } from '../memory/recent-changes.js'
import type { Clock } from '../time/clock.js'
import type { Copies } from './local/copies.js'
import { nextOrder } from './order.js'
import { Snapshot } from './snapshot.js'
import type { TagHistory } from './types.js'

const SHORTEST_HISTORY_MS = 60_000

/** Tells when tags were last invalidated. Each answer is kept as a near copy that carries its own tag. */
export class TagHistories {
  constructor(
    private readonly backend: Backend,
    private readonly clock: Clock,
    private readonly copies: Copies,
    private readonly changes: RecentChanges,
  ) {}

  async storeTime(): Promise<number> {
    return (await this.read([])).now
  }

  of(tags: readonly string[]): TagHistory[] | Promise<TagHistory[]> {
    const now = this.clock.now()
    const known = tags.map((tag) => this.copies.find(tag, now)?.value as TagHistory | undefined)
    return known.includes(undefined) ? this.complete(tags, known) : (known as TagHistory[])
  }

  close(): void {
    this.copies.close()
  }

  private async complete(tags: readonly string[], known: (TagHistory | undefined)[]): Promise<TagHistory[]> {
    const [order, askedAt] = [nextOrder(), this.clock.now()]
    const usefulUntil = askedAt + this.changes.keepMs
    const { knownSince, invalidatedAt, trust } = await this.read(tags.filter((_, i) => !known[i]))
    let next = 0
    return tags.map((tag, i) => {
      if (known[i]) return known[i]
      const history = Object.freeze({ knownSince, invalidatedAt: invalidatedAt[next++] as number })
      const snapshot = new Snapshot(history, askedAt)
      snapshot.tags = [tag]
      snapshot.expiresAt = snapshot.usefulUntil = usefulUntil
      this.copies.keep(tag, snapshot, trust, order, this.clock.now())
      return history
    })
  }

  private async read(tags: readonly string[]): Promise<History> {
    const { backend, changes } = this
    if (backend.readHistory) return backend.readHistory(tags, Math.max(changes.keepMs, SHORTEST_HISTORY_MS))
    throw new OptionError('storeTime and tagHistory need a store whose backend has readHistory.')
  }
}
