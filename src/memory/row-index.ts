import { mapKey, type TableKey } from './key-index.js'

/** A Map of this size grows in a few milliseconds. A larger one would stall the process. */
const KEYS_PER_PART = 131_072
const MAX_PARTS = 64
const MAX_VACATED = 1024

type Part<Row> = Map<TableKey, Row | undefined>

/** Looks at a few characters only. Keys that are alike in those share a part, which is still correct. */
function spread(key: TableKey): number {
  if (typeof key === 'number') return key ^ (key >>> 8) ^ (key >>> 16)
  const { length } = key
  const tail = key.charCodeAt(length - 1) + 11 * key.charCodeAt(length - 2)
  return tail + 7 * key.charCodeAt(length >> 1) + 3 * key.charCodeAt(length >> 2) + length
}

/**
 * Finds a table's rows by key: one native Map, or several where it may hold very many. A plain object would find
 * them sooner, but puts each key in V8's one table of strings, whose growth stalls the process.
 */
export class RowIndex<Row> {
  private parts: Part<Row>[] = []
  private readonly mask: number
  private vacated: TableKey[] = []

  constructor(maxKeys: number) {
    this.mask = maxKeys <= KEYS_PER_PART ? 0 : MAX_PARTS - 1
    this.clear()
  }

  get(key: TableKey): Row | undefined {
    return this.partOf(key).get(mapKey(key))
  }

  set(key: TableKey, row: Row): void {
    this.partOf(key).set(mapKey(key), row)
  }

  delete(key: TableKey): void {
    this.partOf(key).delete(mapKey(key))
  }

  /** For a key that may soon be back. V8 leaves a marker for each deletion, and a hot key's would pile up. */
  vacate(key: TableKey): void {
    this.partOf(key).set(mapKey(key), undefined)
    if (this.vacated.push(key) < MAX_VACATED) return
    for (const each of this.vacated.splice(0)) if (this.get(each) === undefined) this.delete(each)
  }

  clear(): void {
    this.parts = Array.from({ length: this.mask + 1 }, () => new Map())
    this.vacated = []
  }

  private partOf(key: TableKey): Part<Row> {
    return this.parts[this.mask === 0 ? 0 : spread(key) & this.mask] as Part<Row>
  }
}
