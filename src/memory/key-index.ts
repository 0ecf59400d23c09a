/** Numbers must be 32-bit integers. `42` and `'42'` are different table keys. */
export type TableKey = string | number

// Secret per process, so that nobody can work out which keys collide.
const secret = () => (Math.random() * 2 ** 32) | 0
const SEED = secret()
const MULTIPLIER = secret() | 1

/** A Map of this size grows in a few milliseconds. A larger one would stall the process. */
const KEYS_PER_MAP = 131_072
const MAX_MAPS = 64
/**
 * V8 links each outgrown table of a Map to the next. Once one is in the old generation, all that ever passes
 * through the Map is kept until a full collection. So a small Map whose keys come and go is copied now and then.
 */
const DELETIONS_PER_RENEWAL = 16_384
const SMALL_MAP = 1024

/** The key that a text stands for: `'42'` becomes the number, which is the fastest to look up. */
export function keyFromText(text: string): TableKey {
  if (text.length > 10) return text
  const first = text.charCodeAt(0)
  if (first > 57 || first < 48) return text
  const number = Number(text) | 0
  return number >= 0 && String(number) === text ? number : text
}

/** The key to use in a native `Map`, whose own hash of a number is public and so can be made to collide. */
export function mapKey(key: TableKey): TableKey {
  return typeof key === 'number' ? Math.imul(key ^ SEED, MULTIPLIER) : key
}

/** Looks at a few characters only. Keys that are alike in those share a Map, which is still correct. */
function spread(key: TableKey): number {
  if (typeof key === 'number') return key ^ (key >>> 8) ^ (key >>> 16)
  const { length } = key
  const tail = key.charCodeAt(length - 1) + 11 * key.charCodeAt(length - 2)
  return tail + 7 * key.charCodeAt(length >> 1) + 3 * key.charCodeAt(length >> 2) + length
}

/** Finds a value by its key: one native Map, or several where it may hold very many keys. */
export class KeyIndex<Value> {
  private readonly maps: Map<TableKey, Value>[]
  private readonly mask: number
  private deletions = 0

  constructor(maxKeys = 0) {
    const count = maxKeys <= KEYS_PER_MAP ? 1 : MAX_MAPS
    this.maps = Array.from({ length: count }, () => new Map())
    this.mask = count - 1
  }

  get(key: TableKey): Value | undefined {
    return this.mapOf(key).get(mapKey(key))
  }

  set(key: TableKey, value: Value): void {
    this.mapOf(key).set(mapKey(key), value)
  }

  delete(key: TableKey): void {
    const map = this.mapOf(key)
    map.delete(mapKey(key))
    if (++this.deletions < DELETIONS_PER_RENEWAL || map.size > SMALL_MAP) return
    this.deletions = 0
    this.maps[this.maps.indexOf(map)] = new Map(map)
  }

  clear(): void {
    for (const map of this.maps) map.clear()
  }

  *values(): Iterable<Value> {
    for (const map of this.maps) yield* map.values()
  }

  private mapOf(key: TableKey): Map<TableKey, Value> {
    return this.maps[this.mask === 0 ? 0 : spread(key) & this.mask] as Map<TableKey, Value>
  }
}
