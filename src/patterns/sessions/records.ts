export interface Lifetimes {
  readonly idleMs: number
  readonly absoluteMs: number
}

/** Stands for no owner where an owner's digest is expected. */
export const NOBODY = '-'

/** A logout may save a little more than there was, such as `null` for the user 7. A full store allows it. */
export const LOGOUT_GROWTH_BYTES = 16

/** No class, since a bundler may give an adapter and `createSessions` each their own copy of this module. */
export const JSON_TEXT = Symbol.for('stalebound.jsonText')

/** Data that is JSON already, and is stored as it is. */
export interface JsonText {
  readonly [JSON_TEXT]: string
}

/**
 * How express-session's data starts. Where a number follows that is less than `idleMs`, it is that session's idle
 * window. So the read that slides a session also holds it to its cookie, in a record that 0.1.0 can share.
 */
export const MAX_AGE_PREFIX = '{"cookie":{"originalMaxAge":'

/**
 * For a framework's session store: data that is already the JSON of an object with a `cookie`. The session ends
 * when it has been idle for `maxAgeMs`, if that is less than `idle`.
 */
export function cookieSession(json: string, maxAgeMs: number): JsonText {
  if (json.startsWith(MAX_AGE_PREFIX) || !Number.isFinite(maxAgeMs)) return { [JSON_TEXT]: json }
  // This cookie is only for the store: of two fields with one name, JSON.parse keeps the later.
  return { [JSON_TEXT]: `${MAX_AGE_PREFIX}${Math.ceil(maxAgeMs)}},${json.slice(1)}` }
}

/** Ids and owners reach a store only as digests. */
export interface SessionWrite {
  readonly id: string
  readonly data: string
  /** Undefined leaves the owner as it is. */
  readonly owner: string | undefined
}

/**
 * The sessions of one name, in either store. An id that came from the caller is `foreign`: it may be offered
 * again, so it is marked as used, and refused for as long as the mark lasts.
 */
export interface SessionRecords {
  create(write: SessionWrite, isForeign: boolean): Promise<boolean>
  get(id: string): Promise<string | undefined>
  touch(id: string): Promise<boolean>
  update(write: SessionWrite): Promise<boolean>
  /** Gives a foreign session the deadline and the mark of a new one. */
  restart(id: string): Promise<boolean>
  /** Whether a session can be moved from the one id to the other in a single step. */
  canRotate(id: string, newId: string): boolean
  rotate(id: string, newId: string): Promise<boolean>
  destroy(id: string, isForeign: boolean): Promise<boolean>
  destroyAll(owner: string): Promise<number>
}

/** A mark outlasts its session by the idle window, for a request that began just before the end. */
export function markMs({ idleMs, absoluteMs }: Lifetimes): number {
  return absoluteMs + idleMs
}
