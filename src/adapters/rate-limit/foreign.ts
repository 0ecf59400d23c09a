// Another library's keys and numbers, fitted to what a limiter takes.
import { hash } from 'node:crypto'

const MAX_KEY_LENGTH = 16_000
export const MAX_LIMIT = 1e12
export const LONGEST_WINDOW_MS = 36_500 * 86_400_000

/** A key generator may give anything, such as `undefined` or an ObjectId. rate-limit-redis counts it as text too. */
export function countedKey(key: unknown): string {
  const text = String(key)
  return text.length > MAX_KEY_LENGTH ? hash('sha256', text, 'base64url') : text
}
