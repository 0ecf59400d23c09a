/** The base of every error that stalebound throws. Messages never hold cached values or credentials. */
export abstract class StaleboundError extends Error {
  /** Stable across releases, unlike the message. */
  abstract readonly code: string
}

/** An option or argument is unknown, missing, malformed or contradicts another. */
export class OptionError extends StaleboundError {
  override readonly name = 'OptionError'
  readonly code = 'INVALID_OPTION'
}

/** A key or tag is of the wrong type, or too long. */
export class KeyError extends StaleboundError {
  override readonly name = 'KeyError'
  readonly code = 'INVALID_KEY'
}

/** A value would not come back from the store as it went in. The message gives the path to the cause. */
export class ValueError extends StaleboundError {
  override readonly name = 'ValueError'
  readonly code = 'INVALID_VALUE'
}

/** A load did not settle within `loadTimeout`. */
export class LoadTimeoutError extends StaleboundError {
  override readonly name = 'LoadTimeoutError'
  readonly code = 'LOAD_TIMEOUT'
}

/** What was loaded is already older than the budget allows, by `context.aged` or `context.read`. */
export class OverBudgetError extends StaleboundError {
  override readonly name = 'OverBudgetError'
  readonly code = 'OVER_BUDGET'
}

/** A loader waits for its own result, or loaders are nested too deep. */
export class DependencyError extends StaleboundError {
  override readonly name = 'DependencyError'
  readonly code = 'DEPENDENCY_CYCLE'
}

/** Redis failed, refused the command, or did not answer in time. The command may still have run. */
export class StoreError extends StaleboundError {
  override readonly name = 'StoreError'
  readonly code = 'STORE_FAILED'

  /**
   * `reason` is `'outage'` if Redis is away or serves nobody, `'full'` at `maxmemory`, `'denied'` for an ACL,
   * `'wrong-type'` for a key of another type, `'refused'` for any other error reply, and `'closed'` after `close()`.
   */
  constructor(
    message: string,
    readonly reason: 'outage' | 'full' | 'denied' | 'wrong-type' | 'refused' | 'closed' = 'outage',
  ) {
    super(message)
  }
}

/** Redis did not confirm an invalidation. It is retried in the background. */
export class InvalidationError<Result = unknown> extends StaleboundError {
  override readonly name = 'InvalidationError'
  readonly code = 'INVALIDATION_FAILED'
  /** For a write, what its `change` returned: the source did change. Not printed when the error is logged. */
  declare readonly result: Result

  constructor(message: string, cause: unknown, result?: Result) {
    super(message, { cause })
    Object.defineProperty(this, 'result', { value: result })
  }
}

/** A feed could not be polled, so `feed.sync()` cannot say that every change has been applied. */
export class FeedError extends StaleboundError {
  override readonly name = 'FeedError'
  readonly code = 'FEED_FAILED'

  constructor(
    message: string,
    readonly reason: 'feed-failed' | 'stalled',
    cause?: unknown,
  ) {
    super(message, { cause })
  }
}

/** An in-process store is full of live entries, by count or by size, and may not evict them. */
export class CapacityError extends StaleboundError {
  override readonly name = 'CapacityError'
  readonly code = 'STORE_FULL'
}

/** The cache was used after `close()`. */
export class ClosedError extends StaleboundError {
  override readonly name = 'ClosedError'
  readonly code = 'CLOSED'
}
