import { mapKey, type TableKey } from './hash.js'

/** A Map's outgrown tables keep their values from the garbage collector, so each is in a box that is emptied. */
class Box<Value> {
  constructor(public value: Value | undefined) {}
}

/** What is under way for each key, which is often nothing or one thing. */
export class KeyMap<Value> {
  /** One entry is kept out of the Map, which rebuilds itself every few changes while it is small. */
  private firstKey: TableKey | undefined = undefined
  private first: Value | undefined = undefined
  private readonly others = new Map<TableKey, Box<Value>>()

  get(key: TableKey): Value | undefined {
    if (this.isFirst(key)) return this.first
    return this.others.size === 0 ? undefined : this.others.get(mapKey(key))?.value
  }

  set(key: TableKey, value: Value): void {
    if (this.first === undefined ? this.get(key) === undefined : this.firstKey === key) {
      this.firstKey = key
      this.first = value
    } else {
      this.others.set(mapKey(key), new Box(value))
    }
  }

  delete(key: TableKey): void {
    if (this.isFirst(key)) this.firstKey = this.first = undefined
    const box = this.others.size === 0 ? undefined : this.others.get(mapKey(key))
    if (box === undefined) return
    box.value = undefined
    this.others.delete(mapKey(key))
  }

  clear(): void {
    this.firstKey = this.first = undefined
    this.others.clear()
  }

  *values(): Iterable<Value> {
    if (this.first !== undefined) yield this.first
    for (const { value } of this.others.values()) yield value as Value
  }

  private isFirst(key: TableKey): boolean {
    return this.first !== undefined && this.firstKey === key
  }
}
