import { Census } from '../../src/audit/census.js'
import { judge } from '../../src/audit/findings.js'
import { seededRandom } from '../../src/simulate/random.js'

export const NOW_MS = Date.UTC(2026, 0, 1)
export const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000]

export type Entry = [key: string, ttlMs: number]

export const random = seededRandom(7)
export const between = (least: number, most: number) => Math.floor(least + random() * (most - least))
export const times = <T>(count: number, make: (i: number) => T) =>
  Array.from({ length: count }, (_, i) => make(i))

const drawn = (alphabet: string) => (length: number) =>
  times(length, () => alphabet[between(0, alphabet.length)]).join('')
const LETTERS = 'abcdefghijklmnopqrstuvwxyz'
const BASE62 = `${LETTERS}${LETTERS.toUpperCase()}0123456789`
export const hex = drawn('0123456789abcdef')
export const letters = drawn(LETTERS)
export const base62 = drawn(BASE62)
export const base64 = drawn(`${BASE62}+/`)
export const base64url = drawn(`${BASE62}-_`)
export const uuid = () => [8, 4, 4, 4, 12].map(hex).join('-')
/** Pronounceable, so that only its rarity shows it to be a value. */
export const word = () => times(4, () => drawn('bdgklmnrstvz')(1) + drawn('aeiou')(1)).join('')

/** Ways to name keys: a key of a family, and the pattern that it should be reported under. */
export const STYLES: Record<string, [key: (family: string, i: number) => string, pattern: string]> = {
  'colons and numbers': [(family, i) => `${family}:${i}:cart`, 'FAMILY:*:cart'],
  UUIDs: [(family) => `app:v2:${family}:${uuid()}`, 'app:v2:FAMILY:*'],
  underscores: [(family, i) => `${family}_${i}_profile`, 'FAMILY_*_profile'],
  'dots and hashes': [(family) => `shop.${family}.${hex(32)}`, 'shop.FAMILY.*'],
  paths: [(family, i) => `/api/${family}/${i}/reviews`, '/api/FAMILY/*/reviews'],
  'user names': [(family) => `${family}:${word()}${word()}:feed`, 'FAMILY:*:feed'],
  slugs: [(family) => `${family}:${times(between(2, 5), word).join('-')}`, 'FAMILY:*'],
  'e-mail addresses': [(family) => `${family}:${word()}.${word()}@${word()}.example:inbox`, 'FAMILY:*:inbox'],
  base64: [(family) => `${family}:${base64(43)}=`, 'FAMILY:*'],
  base64url: [(family) => `${family}:${base64url(22)}`, 'FAMILY:*'],
  'short ids': [(family) => `${family}:${base62(8)}`, 'FAMILY:*'],
  'hash tags': [(family, i) => `{${family}:${i}}:items`, '{FAMILY:*}:items'],
  'no separator': [(family, i) => `${family}${i}`, 'FAMILY*'],
  addresses: [(family, i) => `${family}:10.0.${i >> 8}.${i % 256}`, 'FAMILY:*'],
  Django: [(family, i) => `:1:views.${family}.${i}`, ':*:views.FAMILY.*'],
  'another script': [(family, i) => `магазин:${family}:用户:${i}`, 'магазин:FAMILY:用户:*'],
}

/** Audits entries as a scan would give them: in no order. */
export function examine(entries: Entry[], { primaries = [], ...application }: any = {}) {
  const census = new Census(application)
  const shuffled = entries.map((entry) => ({ entry, place: random() })).sort((a, b) => a.place - b.place)
  for (const { entry } of shuffled) census.add(...entry, 0)
  const { findings, patterns } = judge(census, { startedAtMs: NOW_MS, primaries })
  return { findings, patterns, found: brief(findings) }
}

export const brief = (findings: { rule: string; pattern: string; keys: number }[]) =>
  findings.map(({ rule, pattern, keys }) => `${rule} ${pattern} ${keys}`)
