import { MS } from '../history.js'

/** Longer than any budget plus any call that is not a hang. */
export const MEMORY = 120_000 * MS

const NONE: never[] = []

/** The latest events by name, oldest first. Forgetting the rest keeps memory flat. */
export class Recent<Event extends { readonly end: number }> {
  private readonly lists = new Map<string | number, Event[]>()
  private sweptAt = 0

  add(name: string | number, event: Event): void {
    const list = this.lists.get(name)
    if (list) list.push(event)
    else this.lists.set(name, [event])
    if (event.end - this.sweptAt > MEMORY / 4) this.sweep(event.end)
  }

  /** Those that ended at `time` or later. */
  since(name: string | number, time: number): readonly Event[] {
    const list = this.lists.get(name) ?? NONE
    let from = list.length
    while (from > 0 && (list[from - 1] as Event).end >= time) from--
    return from === list.length ? NONE : list.slice(from)
  }

  private sweep(now: number): void {
    this.sweptAt = now
    for (const name of this.lists.keys()) {
      const kept = this.since(name, now - MEMORY)
      if (kept.length > 0) this.lists.set(name, [...kept])
      else this.lists.delete(name)
    }
  }
}
