import { Link } from '../chain.js'
import type { Server } from './handshake.js'
import type { Script } from './script.js'

/** A function is called each time just before the command is written. If it throws, the call fails. */
export type Args = readonly string[] | ((server: Server) => readonly string[])

/** A time on the watchdog's clock, which fills it in at its next tick: reading a clock for each call costs more. */
export interface Moment {
  at: number
}

const NEVER: Moment = { at: Infinity }

/** A request that is waiting for its reply. */
export class Call extends Link {
  started = NEVER
  /** When it last joined a shard's queue. */
  queued = NEVER
  /** The name of that shard. */
  shard = ''
  /** Set on a Cluster. */
  slot = -1
  redirections = 0
  /** Whether the shard is importing the slot, and must be sent ASKING first. */
  isAsking = false
  resolve!: (reply: unknown) => void
  reject!: (error: Error) => void
  readonly promise = new Promise<unknown>((resolve, reject) => {
    this.resolve = resolve
    this.reject = reject
  })

  /**
   * An awaited call keeps the process alive, and is reported when it fails. One without a `command` only
   * waits for the server to say what it is.
   */
  constructor(
    readonly isAwaited: boolean,
    readonly routeKey: string,
    readonly command?: string | Script,
    readonly args: Args = [],
    readonly keys: readonly string[] = [],
  ) {
    super()
  }
}
