import { Link } from '../chain.js'
import type { Script } from './script.js'

/** Only a user's call is reported when it fails. Those that somebody awaits keep the process alive. */
export type Purpose = 'user' | 'ready' | 'probe' | 'background'

/** A request that is waiting for its reply. */
export class Call extends Link {
  /** Its place among all that was sent. */
  sequence = 0
  /** On the watchdog's clock, which stamps them at its next tick: reading a clock here would cost more. */
  startedAt = -1
  quietSince = -1
  resolve!: (reply: unknown) => void
  reject!: (error: Error) => void
  readonly promise = new Promise<unknown>((resolve, reject) => {
    this.resolve = resolve
    this.reject = reject
  })

  /** With a `script`, the first of `args` is a place for its source or its hash. */
  constructor(
    readonly purpose: Purpose,
    readonly routeKey: string,
    readonly name: string,
    readonly args: string[],
    readonly script: Script | undefined,
  ) {
    super()
  }

  get isAwaited(): boolean {
    return this.purpose === 'user' || this.purpose === 'ready'
  }
}
