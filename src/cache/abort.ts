import { OptionError } from '../errors.js'
import { describe } from '../options.js'

/** Throws the signal's reason if it has already aborted. */
export function checkSignal(owner: string, signal: AbortSignal | undefined): void {
  if (signal === undefined) return
  if (typeof signal?.addEventListener !== 'function') {
    throw new OptionError(`${owner}: signal must be an AbortSignal, got ${describe(signal)}.`)
  }
  if (signal.aborted) throw signal.reason
}

/** Rejects when the signal aborts. The work itself goes on. */
export function abortable<Result>(work: Promise<Result>, signal: AbortSignal | undefined): Promise<Result> {
  if (signal === undefined) return work
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason)
    if (signal.aborted) abort()
    signal.addEventListener('abort', abort, { once: true })
    void work.then(resolve, reject).then(() => signal.removeEventListener('abort', abort))
  })
}
