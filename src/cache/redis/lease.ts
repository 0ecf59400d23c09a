import { Link } from '../../chain.js'
import type { TableKey } from '../../memory/table.js'

/** A fence or a lease that this process holds. */
export class Hold extends Link {
  constructor(
    readonly key: TableKey,
    readonly token: string,
  ) {
    super()
  }
}

export class Lease extends Hold {
  /** The epoch, the stamp and the time of the grant, as a stored value carries them. */
  readonly grant: string
  readonly grantedMicros: number

  constructor(key: TableKey, token: string, result: string) {
    super(key, token)
    this.grant = result.slice(1)
    this.grantedMicros = Number(result.slice(result.lastIndexOf('\t') + 1))
  }
}

/** The lease that an operation's result grants, if it grants one. */
export function leaseIn(result: string, key: TableKey, token: string): Lease | undefined {
  return result[0] === 'L' ? new Lease(key, token, result) : undefined
}
