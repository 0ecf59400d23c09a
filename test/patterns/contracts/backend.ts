import { randomUUID } from 'node:crypto'
import type { Clock, Store } from 'stalebound'

/** A store under test. Against Redis time is real, so a contract may assume only that at least so much passed. */
export interface Backend {
  /** The `store` and `clock` options. */
  options: { store: Store; clock?: Clock }
  pass(ms: number): Promise<unknown>
}

export const unique = () => randomUUID()
export const times = <T>(count: number, make: (i: number) => T) =>
  Array.from({ length: count }, (_, i) => make(i))
export const code = (code: string) => ({ code })

export const HOUR = 3_600_000
/** Matches a span that began as `ms`, however slowly the test has run since. */
export const about = (ms: number) => ({
  asymmetricMatch: (actual: number) => actual <= ms && actual > ms - 60_000,
  toString: () => `about ${ms}`,
})
