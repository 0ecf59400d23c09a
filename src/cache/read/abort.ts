import { OptionError } from '../../errors.js'
import { describe } from '../../options.js'

/** Throws the signal's reason if it has already aborted. */
export function checkSignal(owner: string, signal: AbortSignal | undefined): void {
  if (signal === undefined) return
  if (typeof signal?.addEventListener !== 'function') {
    throw new OptionError(`${owner}: signal must be an AbortSignal, got ${describe(signal)}.`)
  }
  if (signal.aborted) throw signal.reason
}

/** One listener for each signal, since Node warns at the eleventh and a request may miss many keys. */
const waiting = new WeakMap<AbortSignal, Set<(reason: unknown) => void>>()

function waitersOn(signal: AbortSignal): Set<(reason: unknown) => void> {
  const known = waiting.get(signal)
  if (known) return known
  const waiters = new Set<(reason: unknown) => void>()
  waiting.set(signal, waiters)
  const abort = () => {
    for (const reject of waiters) reject(signal.reason)
  }
  signal.addEventListener('abort', abort, { once: true })
  return waiters
}

/** Rejects when the signal aborts. The work itself goes on. */
export function abortable<Result>(work: Promise<Result>, signal: AbortSignal | undefined): Promise<Result> {
  if (signal === undefined) return work
  return new Promise((resolve, reject) => {
    if (signal.aborted) reject(signal.reason)
    const waiters = waitersOn(signal).add(reject)
    void work.then(resolve, reject).then(() => waiters.delete(reject))
  })
}
