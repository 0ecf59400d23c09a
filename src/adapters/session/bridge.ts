import { OptionError } from '../../errors.js'
import type { PatternKey, SessionOwnerOptions, Sessions } from '../../index.js'
import { checkFunction, checkOptionNames } from '../../options.js'

/** The options of `sessionStore`. */
export interface SessionStoreOptions<Session> {
  /** Whom a session belongs to, so that `sessions.destroyAll(owner)` logs them out everywhere. */
  owner?: ((session: Session) => PatternKey | null | undefined) | undefined
}

/** Checks the arguments of `sessionStore`, and gives the function that turns a session into what is saved. */
export function sessionPacker<Session>(
  sessions: Sessions,
  options: SessionStoreOptions<Session>,
): (session: Session) => [data: unknown, options: SessionOwnerOptions] {
  if (typeof sessions?.createWithId !== 'function') {
    throw new OptionError('sessionStore: the first argument must come from createSessions.')
  }
  checkOptionNames('sessionStore', options, ['owner'])
  const { owner } = options
  if (owner !== undefined) checkFunction('sessionStore: owner', owner)
  // Both frameworks expect a store to keep JSON, and their cookies rely on `toJSON`.
  return (session) => [JSON.parse(JSON.stringify(session)), { owner: owner?.(session) ?? null }]
}

/** Hands the outcome of `work` to a callback in Node's style, if there is one. */
export function callBack<Result>(
  work: Promise<Result | undefined>,
  callback: (error: unknown, result?: Result) => void = warnOfFailure,
): void {
  work.then((result) => callback(null, result), callback)
}

function warnOfFailure(error: unknown): void {
  if (error) process.emitWarning(error as Error)
}
