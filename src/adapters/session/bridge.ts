import { KeyError, OptionError } from '../../errors.js'
import {
  cookieSession,
  type JsonText,
  type PatternKey,
  type SessionOwnerOptions,
  type Sessions,
} from '../../index.js'
import { checkFunction, checkOptionNames } from '../../options.js'

/** The options of `sessionStore`. */
export interface SessionStoreOptions<Session> {
  /**
   * Whom a session belongs to, so that `sessions.destroyAll(owner)` logs them out everywhere. An object with its
   * own `toString`, such as an ObjectId, stands for that text.
   */
  owner?: ((session: Session) => PatternKey | { toString(): string } | null | undefined) | undefined
}

/** What both frameworks keep of their cookie, before or after it is stored. */
export interface WithCookie {
  cookie?: { originalMaxAge?: unknown; expires?: Date | string | null | undefined }
}

/** How long the cookie lasts each time that it is renewed. */
export function maxAgeOf(session: WithCookie): number | undefined {
  const maxAge = session?.cookie?.originalMaxAge
  return typeof maxAge === 'number' ? maxAge : undefined
}

export function expiryOf(session: WithCookie): number {
  const expires = session?.cookie?.expires
  return expires ? new Date(expires).getTime() : Infinity
}

/** Both frameworks expect a store to keep JSON, and their cookies rely on `toJSON`. */
export function toJsonText(session: WithCookie): JsonText {
  return cookieSession(
    JSON.stringify(session),
    Math.max(maxAgeOf(session) ?? 0, expiryOf(session) - Date.now()),
  )
}

function toOwner(owner: unknown): PatternKey | null {
  const hasOwnText = owner instanceof Object && owner.toString !== Object.prototype.toString
  return hasOwnText ? String(owner) : ((owner ?? null) as PatternKey | null)
}

/** Checks the arguments of `sessionStore`, and gives the function that turns a session into what is saved. */
export function sessionPacker<Session extends WithCookie>(
  sessions: Sessions,
  options: SessionStoreOptions<Session>,
): (session: Session) => [data: unknown, options: SessionOwnerOptions] {
  if (typeof sessions?.createWithId !== 'function') {
    throw new OptionError('sessionStore: the first argument must come from createSessions.')
  }
  checkOptionNames('sessionStore', options, ['owner'])
  const { owner } = options
  if (owner !== undefined) checkFunction('sessionStore: owner', owner)
  return (session) => [toJsonText(session), { owner: toOwner(owner?.(session)) }]
}

export function repeatedId(): KeyError {
  return new KeyError(
    'The session was not saved, because its id belonged to a session that has ended. ' +
      'Your genid or idGenerator must give a new, unguessable id each time.',
  )
}

export type Callback<Result = unknown> = (error: unknown, result?: Result) => void

/** Hands the outcome of `work` to a callback in Node's style. Without one it gives `work`, as connect-redis does. */
export function callBack<Result>(
  work: Promise<Result | undefined>,
  callback: Callback<Result> | undefined,
): Promise<Result | undefined> | undefined {
  if (callback) return void work.then((result) => callback(null, result), callback)
  // The caller may not be waiting, and then a rejection must not end the process.
  work.catch((error) => process.emitWarning(error))
  return work
}
