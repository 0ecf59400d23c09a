import { KeyMap } from '../memory/key-map.js'
import type { TableKey } from '../memory/table.js'
import type { Flight } from './flight.js'

/** The flights that reads may still join, by key. A flight too old for a new read stays on, behind the newer. */
export class Flights {
  private readonly newest = new KeyMap<Flight>()

  get(key: TableKey): Flight | undefined {
    return this.newest.get(key)
  }

  add(flight: Flight): void {
    flight.older = this.get(flight.key)
    this.newest.set(flight.key, flight)
  }

  remove(flight: Flight): void {
    const { key, older } = flight
    let newer = this.get(key)
    if (newer === flight) {
      if (older) this.newest.set(key, older)
      else this.newest.delete(key)
      return
    }
    while (newer && newer.older !== flight) newer = newer.older
    if (newer) newer.older = older
  }

  /** The key's flights go on for those who have joined, but take no more reads and cache nothing. */
  cancel(key: TableKey): void {
    this.get(key)?.spoil()
    this.newest.delete(key)
  }

  cancelAll(): void {
    for (const flight of this.newest.values()) flight.spoil()
    this.newest.clear()
  }
}
