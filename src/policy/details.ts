import type { Tracker } from './strategy.js'

/** How long the near copies from one partition of Redis are known not to have been invalidated. */
export interface Trust {
  readonly until: number
  /** From this time, a read should call `renew`. */
  readonly renewAt: number
  renew(): void
}

/** What an entry needs beyond its row in the table. A plain entry in process has none. */
export class Details {
  /** Set where the row lives on after the expiry, for `staleIfError`. */
  expiresAt = Infinity
  leadMs = 0
  /** How old the value already was when its load started. */
  inheritedMs = 0
  bytes = 0
  tags: readonly string[] | undefined = undefined
  /** No tag was invalidated between the load and this order. */
  tagsCheckedAt = 0
  trust: Trust | undefined = undefined
  readonly tracker: Tracker | undefined = undefined
}
