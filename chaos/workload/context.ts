import { AsyncLocalStorage } from 'node:async_hooks'
import { attest, type Stage } from './stage.js'

export const TENANTS = 4

/** The request that each call of the workload is made in. */
export const caller = new AsyncLocalStorage<{ readonly tenant: number; readonly keys: number[] }>()

/** For a function that the library calls about `key`: it must run in a request that asked for that key, or in none. */
export function checkContext(stage: Stage, what: string, key: number): void {
  const keys = caller.getStore()?.keys
  const isForeign = keys !== undefined && !keys.includes(key)
  attest(stage, 'context', isForeign && `${what} for key ${key} ran in a request for [${keys}].`)
}
