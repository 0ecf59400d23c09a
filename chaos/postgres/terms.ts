// What the writers, the readers and the checker of the PostgreSQL topologies agree on.

export const BOUND_MS = 500
export const KEYS = 12
/** The version of a row that does not exist. */
export const MISSING = 0

/** `parts` is partitioned, and `rates` changes seldom. */
export const TABLES = ['items', 'parts', 'rates'] as const
export type Table = (typeof TABLES)[number]

export const FOLLOWED = { items: ['id'], parts: ['id'], rates: [] }
