// Tells a read or a write whether it is inside a loader or a transaction.
import { AsyncLocalStorage } from 'node:async_hooks'
import { inNoContext } from '../no-context.js'
import { processWide } from '../process-wide.js'
import { serverPace, setTimer } from '../time/clock.js'
import type { Load } from './read/load.js'
import type { Transaction } from './write/transaction.js'

/** Either part may have ended since, if the work was left running. */
export interface Scope {
  readonly load: Load | undefined
  readonly transaction: Transaction | undefined
}

const IDLE_MS = 1000
const IDLE_LOOKUPS = 2000

/**
 * Before Node 24, an enabled `AsyncLocalStorage` slows every `await` in the process. So it is switched off once
 * nothing has been in a scope for a while, or for many reads.
 */
class Scopes {
  private readonly storage = new AsyncLocalStorage<Scope>()
  private open = 0
  private isEnabled = false
  private idleLookups = 0
  private wasUsed = false
  private isCheckPlanned = false

  /** Undefined unless a load or a transaction that has not ended is running this code. */
  current(): Scope | undefined {
    return this.isEnabled ? this.lookUp() : undefined
  }

  /** Each call needs a `leave`. */
  enter<Arg, Result>(scope: Scope, work: (arg: Arg) => Result, arg: Arg): Result {
    if (!this.isEnabled) this.planCheck()
    this.open++
    this.isEnabled = this.wasUsed = true
    this.idleLookups = 0
    return this.storage.run(scope, work, arg)
  }

  leave(): void {
    this.open--
  }

  private lookUp(): Scope | undefined {
    if (this.open === 0) {
      if (++this.idleLookups > IDLE_LOOKUPS) this.disable()
      return undefined
    }
    const scope = this.storage.getStore()
    const load = scope?.load?.isRunning ? scope.load : undefined
    const transaction = scope?.transaction?.innermostOpen()
    return load || transaction ? { load, transaction } : undefined
  }

  private disable(): void {
    this.isEnabled = false
    this.storage.disable()
  }

  private planCheck(): void {
    if (this.isCheckPlanned) return
    this.isCheckPlanned = true
    const check = () => {
      this.isCheckPlanned = false
      if (this.wasUsed || this.open > 0) this.planCheck()
      else this.disable()
      this.wasUsed = false
    }
    inNoContext(() => setTimer(serverPace, check, IDLE_MS))
  }
}

export const scopes = processWide('scopes', () => new Scopes())
