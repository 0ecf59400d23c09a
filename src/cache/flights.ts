import { mapKey } from '../memory/hash.js'
import type { TableKey } from '../memory/table.js'
import type { Flight } from './flight.js'

/** The flights that reads may still join, by key. A flight too old for a new read stays on, behind the newer. */
export class Flights {
  /** One key's flight is kept out of the Map, which rebuilds itself every few changes while it is small. */
  private first: Flight | undefined = undefined
  private readonly others = new Map<TableKey, Flight>()

  get(key: TableKey): Flight | undefined {
    if (this.first?.key === key) return this.first
    return this.others.size === 0 ? undefined : this.others.get(mapKey(key))
  }

  add(flight: Flight): void {
    flight.older = this.get(flight.key)
    if (this.first === flight.older) this.first = flight
    else this.others.set(mapKey(flight.key), flight)
  }

  remove(flight: Flight): void {
    let newer = this.get(flight.key)
    if (newer === flight) {
      this.replace(flight, flight.older)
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
    this.replace(flight, undefined)
  }

  cancelAll(): void {
    this.first?.spoil()
    this.first = undefined
    for (const flight of this.others.values()) flight.spoil()
    this.others.clear()
  }

  private replace(newest: Flight, next: Flight | undefined): void {
    if (this.first === newest) this.first = next
    else if (next) this.others.set(mapKey(newest.key), next)
    else this.others.delete(mapKey(newest.key))
  }
}
