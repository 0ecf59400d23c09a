import { AsyncResource } from 'node:async_hooks'

/** Where Node keeps the stores of `AsyncLocalStorage`: one slot for each before version 24, and one for all since. */
const STORE_SLOT = /^(kResourceStore|context_frame)$/

/** Runs work that serves many callers, so that it cannot take on the tenant or the transaction of one. */
export function inNoContext<Result>(work: () => Result): Result {
  // Node has no public way to leave every async context, so this empties a copy of the present one.
  const resource = new AsyncResource('stalebound')
  for (const slot of Object.getOwnPropertySymbols(resource)) {
    if (STORE_SLOT.test(slot.description ?? '')) Reflect.set(resource, slot, undefined)
  }
  return resource.runInAsyncScope(work)
}
