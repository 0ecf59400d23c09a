import { fnv } from '../values/fnv.js'

// Lone surrogates would all reach Redis as U+FFFD, and control characters separate our own fields.
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what is being escaped
const UNSAFE_IN_KEY = /[%\u0000-\u001f\ud800-\udfff]/
const UNSAFE_IN_KEY_ALL = new RegExp(UNSAFE_IN_KEY, 'gu')
const UNSAFE_IN_NAME_ALL = new RegExp(`${UNSAFE_IN_KEY.source}|[:{}]`, 'gu')

function percentEncode(character: string): string {
  const hex = character.charCodeAt(0).toString(16)
  return hex.length > 2 ? `%u${hex}` : `%${hex.padStart(2, '0')}`
}

/** Spells a user's key for the end of a Redis key, after our hash tag. Different keys stay different. */
export function escapeKey(key: string): string {
  return UNSAFE_IN_KEY.test(key) ? key.replace(UNSAFE_IN_KEY_ALL, percentEncode) : key
}

/** The same for a host that takes a key's last `}` as the end of its hash tag, as Redis Cloud does. */
export function escapeKeyAndBraces(key: string): string {
  return escapeKey(key).replace(/[{}]/g, percentEncode)
}

/** Spells a name for the middle of a Redis key, where it may add no separator and no hash tag. */
export function escapeName(name: string): string {
  return name.replace(UNSAFE_IN_NAME_ALL, percentEncode)
}

/** Tag i hashes to the middle of the i-th sixteenth of the slots, so the partitions cover the shards evenly. */
const CLUSTER_TAGS = '18 5x dj 3r d2 pv uh iy ly h9 uv q6 9s 5f dt ha'.split(' ').map((tag) => `{${tag}}`)
const SINGLE_TAGS = ['{0}']

/** The hash tags that keys are spread over. All keys of one partition can go in one command or script. */
export function partitionTags(layout: 'single' | 'cluster'): readonly string[] {
  return layout === 'cluster' ? CLUSTER_TAGS : SINGLE_TAGS
}

/** Which of `count` partitions holds a key. Part of the stored format: every process must agree. */
export function partitionOf(key: string, count: number): number {
  if (count === 1) return 0
  const hash = fnv(key)
  return (Math.imul(hash ^ (hash >>> 15), 0x85eb_ca6b) >>> 16) % count
}

/** Undoes `escapeKey` and `escapeName`. */
export function unescapeKey(escaped: string): string {
  return escaped.includes('%') ? unescape(escaped) : escaped
}
