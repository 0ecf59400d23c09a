/** Numbers must be 32-bit integers. `42` and `'42'` are different table keys. */
export type TableKey = string | number

// Secret per process, so that nobody can work out which keys collide.
const secret = () => (Math.random() * 2 ** 32) | 0
const SEED = secret()
/** Ends in the bits 101: the powers of one that is near a power of two repeat soon. */
const MULTIPLIER = (secret() & ~7) | 0x4000_0005

enum Sample {
  Length = 8,
}

function scramble(hash: number): number {
  const mixed = Math.imul(hash ^ (hash >>> 16), 0x85eb_ca6b)
  return mixed ^ (mixed >>> 15)
}

/** A hash's lowest bits say which of the three functions made it. */
export enum HashKind {
  Quick,
  Window,
  Full,
  Mask,
}

function sample(key: string, from: number, to: number): number {
  const multiplier = MULTIPLIER | 0
  let hash = SEED ^ (key.length << 16)
  for (let i = from; i < to; i++) hash = Math.imul(hash ^ key.charCodeAt(i), multiplier)
  return hash
}

/** A hash of the key's length and last few characters, which is where ids usually differ. */
export function quickHash(key: TableKey): number {
  const hash =
    typeof key === 'number'
      ? Math.imul(key ^ SEED, MULTIPLIER)
      : sample(key, key.length > Sample.Length ? key.length - Sample.Length : 0, key.length)
  return scramble(hash) & ~HashKind.Mask
}

/** For keys that end alike, as URLs and queries do: also covers the characters around `differsAt`. */
export function windowHash(key: string, differsAt: number, quick: number): number {
  const from = Math.max(0, differsAt - Sample.Length)
  const hash = sample(key, from, Math.min(key.length, differsAt + Sample.Length))
  return (scramble(hash ^ quick) & ~HashKind.Mask) | HashKind.Window
}

/** For keys that collide under both other hashes, by chance or by design. */
export function fullHash(key: string): number {
  let hash = SEED
  for (let i = 0; i < key.length; i++) {
    hash = Math.imul(hash ^ key.charCodeAt(i), MULTIPLIER)
    hash ^= hash >>> 15
  }
  return (scramble(hash) & ~HashKind.Mask) | HashKind.Full
}

/** Whether two keys must have one quick hash, as opposed to having it by chance. */
export function endAlike(a: string, b: TableKey): boolean {
  return typeof b === 'string' && a.length === b.length && a.endsWith(b.slice(-Sample.Length))
}

export function firstDifference(a: string, b: string): number {
  let at = 0
  while (at < a.length && a[at] === b[at]) at++
  return at
}

/** The key to use in a native `Map`, whose own hash of a number is public and so can be made to collide. */
export function mapKey(key: TableKey): TableKey {
  return typeof key === 'number' ? Math.imul(key ^ SEED, MULTIPLIER) : key
}
