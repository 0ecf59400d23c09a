import type { Feed, FeedReport } from '../follow/feed.js'

export const TABLE = { table: 'trace', column: 'key' } as const

interface Due {
  readonly atMs: number
  readonly id: number
}

/** The source's changes as a feed, for one cache to follow. It holds at most two records for each key. */
export class ChangeFeed implements Feed {
  private polls = 0
  /** For each changed key, the number of the first poll that reports it. */
  private readonly changed = new Map<number, number>()
  /** The changes that a model has planned, as a binary heap with the earliest first. */
  private readonly planned: Due[] = []

  constructor(private readonly now: () => number) {}

  add(id: number): void {
    this.changed.set(id, this.polls + 1)
  }

  plan(id: number, atMs: number): void {
    this.addThoseDue()
    const { planned } = this
    let place = planned.length
    while (place > 0 && (planned[(place - 1) >> 1] as Due).atMs > atMs) {
      planned[place] = planned[(place - 1) >> 1] as Due
      place = (place - 1) >> 1
    }
    planned[place] = { atMs, id }
  }

  changesSince(cursor: string | undefined): FeedReport {
    this.addThoseDue()
    for (const [id, poll] of this.changed) if (poll <= Number(cursor)) this.changed.delete(id)
    const changes = Array.from(this.changed.keys(), (id) => ({ ...TABLE, value: String(id) }))
    return { source: TABLE.table, cursor: String(++this.polls), changes }
  }

  private addThoseDue(): void {
    const { planned } = this
    const timeAt = (place: number) => planned[place]?.atMs ?? Infinity
    while (timeAt(0) <= this.now()) {
      this.add((planned[0] as Due).id)
      const last = planned.pop() as Due
      let place = 0
      for (;;) {
        const child = timeAt(2 * place + 1) <= timeAt(2 * place + 2) ? 2 * place + 1 : 2 * place + 2
        if (timeAt(child) >= last.atMs) break
        planned[place] = planned[child] as Due
        place = child
      }
      if (planned.length > 0) planned[place] = last
    }
  }
}
