/** Numbers must be 32-bit integers. `42` and `'42'` are different table keys. */
export type TableKey = string | number

// Secret per process, so that nobody can work out which keys collide.
const secret = () => (Math.random() * 2 ** 32) | 0
const SEED = secret()
const MULTIPLIER = secret() | 1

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

/** A Map for the keys that are being worked on, which come and go quickly. */
export class KeyIndex<Value> {
  private map = new Map<TableKey, Value>()
  private deletions = 0

  get(key: TableKey): Value | undefined {
    return this.map.size === 0 ? undefined : this.map.get(mapKey(key))
  }

  set(key: TableKey, value: Value): void {
    this.map.set(mapKey(key), value)
  }

  delete(key: TableKey): void {
    this.map.delete(mapKey(key))
    if (++this.deletions < DELETIONS_PER_RENEWAL || this.map.size > SMALL_MAP) return
    this.deletions = 0
    this.map = new Map(this.map)
  }

  clear(): void {
    this.map.clear()
  }

  values(): Iterable<Value> {
    return this.map.values()
  }
}
