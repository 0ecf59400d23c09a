import type { TableKey } from '../memory/table.js'
import { digest } from '../values/digest.js'

/** Stands for every tag among a value's tags. A user's tag is never empty. */
export const ANY_TAG = ''

const OWN = '\u0000'
const LONGEST_KEY = 200

/** The tag of the values that were built from this key's. */
export function keyTag(resource: string, key: TableKey): string {
  const isLong = typeof key === 'string' && key.length > LONGEST_KEY
  return `${OWN}${resource}${OWN}${isLong ? digest(key) : key}`
}

/** The tag of the values that were built from any of this resource's. */
export function clearTag(resource: string): string {
  return OWN + resource
}

/** The resources that a value with these tags was built from. */
export function resourcesAmong(tags: readonly string[]): string[] {
  return tags.filter((tag) => tag.lastIndexOf(OWN) === 0).map((tag) => tag.slice(1))
}

/** The entries that a value with these tags was built from. */
export function keysAmong(tags: readonly string[]): [resource: string, key: string][] {
  return tags.flatMap((tag) => {
    const end = tag.indexOf(OWN, 1)
    return tag[0] === OWN && end > 1 ? [[tag.slice(1, end), tag.slice(end + 1)]] : []
  })
}

/** The tag of the values that one version of a function loaded. */
export const codeTag = (fingerprint: number) => `${OWN}${OWN}${fingerprint}`

/** A tag of the values that follow a feed. */
export const followTag = (name: string) => `${OWN}${OWN}~${name}`

export const isUsersTag = (tag: string) => tag[0] !== OWN
