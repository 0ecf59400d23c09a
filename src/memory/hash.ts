/** Numbers must be 32-bit integers. `42` and `'42'` are different table keys. */
export type TableKey = string | number

// Secret per process, so that nobody can work out which keys collide.
const secret = () => (Math.random() * 2 ** 32) | 0
const SEED = secret()
const MULTIPLIER = secret() | 0x4000_0001

const SAMPLED_CHARACTERS = 8

function scramble(hash: number): number {
  const mixed = Math.imul(hash ^ (hash >>> 16), 0x85eb_ca6b)
  return Math.imul(mixed ^ (mixed >>> 13), 0xc2b2_ae35)
}

/**
 * An even hash of the key's length and last few characters, which is where ids usually differ. Keys that
 * agree there collide, and the table then files them under `fullHash`.
 */
export function quickHash(key: TableKey): number {
  if (typeof key === 'number') return scramble(Math.imul(key ^ SEED, MULTIPLIER)) & ~1
  const { length } = key
  let hash = SEED ^ (length << 16)
  for (let i = length > SAMPLED_CHARACTERS ? length - SAMPLED_CHARACTERS : 0; i < length; i++) {
    hash = Math.imul(hash ^ key.charCodeAt(i), MULTIPLIER)
  }
  return scramble(hash) & ~1
}

/** An odd hash of the whole key. */
export function fullHash(key: string): number {
  let hash = SEED
  for (let i = 0; i < key.length; i++) {
    hash = Math.imul(hash ^ key.charCodeAt(i), MULTIPLIER)
    hash ^= hash >>> 15
  }
  return scramble(hash) | 1
}

/** The key to use in a native `Map`, whose own hash of a number is public and so can be made to collide. */
export function mapKey(key: TableKey): TableKey {
  return typeof key === 'number' ? Math.imul(key ^ SEED, MULTIPLIER) : key
}
