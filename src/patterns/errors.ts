import { StaleboundError } from '../errors.js'

/** A lock was still held by another when the wait for it ran out. */
export class LockTimeoutError extends StaleboundError {
  override readonly name = 'LockTimeoutError'
  readonly code = 'LOCK_TIMEOUT'
}

/** A lock expired or was taken before its holder released it. It is also the reason of the lock's `signal`. */
export class LockLostError<Result = unknown> extends StaleboundError {
  override readonly name = 'LockLostError'
  readonly code = 'LOCK_LOST'
  /** From `withLock`, what the work returned: it did run to its end. Not printed when the error is logged. */
  declare readonly result: Result

  constructor(message: string, result?: Result) {
    super(message)
    Object.defineProperty(this, 'result', { value: result })
  }
}

/** A key that holds a hash was used as a string, or the reverse. */
export class WrongTypeError extends StaleboundError {
  override readonly name = 'WrongTypeError'
  readonly code = 'WRONG_TYPE'
}

/** The server is too old for the call, or an adapter lacks it. Nothing was written, and the message says why. */
export class UnsupportedError extends StaleboundError {
  override readonly name = 'UnsupportedError'
  readonly code = 'UNSUPPORTED'
}
