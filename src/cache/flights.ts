import { mapKey } from '../memory/hash.js'
import type { TableKey } from '../memory/table.js'
import type { Flight } from './flight.js'

/** The flights that reads may still join, by key. A flight too old for a new read stays on, behind the newer. */
export class Flights {
  private readonly newest = new Map<TableKey, Flight>()

  get(key: TableKey): Flight | undefined {
    return this.newest.size === 0 ? undefined : this.newest.get(mapKey(key))
  }

  add(flight: Flight): void {
    flight.older = this.get(flight.key)
    this.newest.set(mapKey(flight.key), flight)
  }

  remove(flight: Flight): void {
    let newer = this.get(flight.key)
    if (newer === flight) {
      if (flight.older) this.newest.set(mapKey(flight.key), flight.older)
      else this.newest.delete(mapKey(flight.key))
      return
    }
    while (newer && newer.older !== flight) newer = newer.older
    if (newer) newer.older = flight.older
  }

  /** The key's flights go on for those who have joined, but take no more reads and cache nothing. */
  cancel(key: TableKey): void {
    const flight = this.get(key)
    if (flight === undefined) return
    flight.spoil()
    this.newest.delete(mapKey(key))
  }

  cancelAll(): void {
    for (const flight of this.newest.values()) flight.spoil()
    this.newest.clear()
  }
}
