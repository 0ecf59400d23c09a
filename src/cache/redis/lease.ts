import type { TableKey } from '../../memory/table.js'

/** A lease or a fence that this process holds. */
export interface Hold {
  readonly key: TableKey
  readonly token: string
}

export interface Lease extends Hold {
  readonly grantedMicros: number
}

/** The lease that an operation's result grants, if it grants one. */
export function leaseIn(result: string, key: TableKey, token: string): Lease | undefined {
  return result[0] === 'L' ? { key, token, grantedMicros: Number(result.slice(1)) } : undefined
}
