import { InvalidationError } from '../../errors.js'

export function unconfirmed(owner: string, cause: unknown, result?: unknown): InvalidationError {
  if (cause instanceof InvalidationError) return new InvalidationError(cause.message, cause.cause, result)
  const message = `${owner}: Redis did not confirm the invalidation, so other instances may still serve the old value. It is retried in the background until the cache is closed.`
  return new InvalidationError(
    cause instanceof Error ? `${message} ${cause.message}` : message,
    cause,
    result,
  )
}
