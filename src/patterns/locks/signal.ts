/**
 * Has `signal` call `check`, which may abort it, before it says whether it is aborted. A timer alone would
 * be late after a blocked event loop. It stays a real AbortSignal, as fetch and others demand.
 */
export function checkBeforeReads(signal: AbortSignal, check: () => void): void {
  for (const name of ['aborted', 'reason', 'throwIfAborted']) {
    const get = () => {
      check()
      return Reflect.get(Object.getPrototypeOf(signal), name, signal)
    }
    Object.defineProperty(signal, name, { get, configurable: true })
  }
}
