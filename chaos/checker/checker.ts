// The checker imports nothing from the library: it knows the promises, the declared terms and the history.
import type { Failure, HistoryEvent } from '../history.js'
import { ExclusionRules } from './exclusion.js'
import { FollowingRules } from './following.js'
import { ReadRules } from './reads.js'
import { SessionRules } from './sessions.js'
import { type Counts, count, Verdicts, type Violation } from './verdicts.js'

/** A read may fail because of its loader or its own signal, and never because of Redis. */
const ALLOWED_CODES: Record<Failure['operation'], readonly string[]> = {
  read: ['SOURCE_FAILED', 'LOAD_TIMEOUT', 'OVER_BUDGET', 'CALLER_LEFT'],
  write: ['SOURCE_FAILED', 'INVALIDATION_FAILED'],
  'strong-write': ['SOURCE_FAILED', 'INVALIDATION_FAILED', 'STORE_FAILED'],
  transaction: [
    'ROLLED_BACK',
    'SOURCE_FAILED',
    'LOAD_TIMEOUT',
    'OVER_BUDGET',
    'INVALIDATION_FAILED',
    'STORE_FAILED',
  ],
  session: ['STORE_FAILED'],
  keyspace: ['STORE_FAILED'],
  limit: ['STORE_FAILED'],
  lock: ['STORE_FAILED', 'LOCK_TIMEOUT', 'LOCK_LOST'],
  sync: ['STORE_FAILED', 'FEED_FAILED'],
}

export const isAllowed = ({ operation, code }: Failure) => ALLOWED_CODES[operation].includes(code)

/** Judges a history as it streams by, in the order of `end`. */
export class Checker {
  operations = 0
  /** By code. A call that rejects proves little else. */
  readonly rejections: Counts = {}
  readonly verdicts: Verdicts
  private readonly reads: ReadRules
  private readonly exclusion: ExclusionRules
  private readonly sessions: SessionRules
  private readonly following: FollowingRules

  constructor(onViolation: (violation: Violation) => void) {
    this.verdicts = new Verdicts(onViolation)
    this.reads = new ReadRules(this.verdicts)
    this.exclusion = new ExclusionRules(this.verdicts)
    this.sessions = new SessionRules(this.verdicts)
    this.following = new FollowingRules(this.verdicts)
  }

  /** A round has new servers, whose fencing tokens owe nothing to the last one's. */
  beginRound(): void {
    this.exclusion.forgetHolds()
  }

  observe(event: HistoryEvent): void {
    this.operations += operationsIn(event)
    switch (event.kind) {
      case 'read':
        this.reads.check(event)
        break
      case 'invalidation':
        this.reads.noteInvalidation(event)
        break
      case 'commit':
        this.reads.noteCommit(event)
        break
      case 'load':
        this.exclusion.checkLoad(event)
        break
      case 'attestation':
        this.verdicts.applied(event.rule)
        if (event.problem) this.verdicts.broken(event.rule, event.problem, [event])
        break
      case 'consume':
        this.exclusion.checkConsume(event)
        break
      case 'hold':
        this.exclusion.checkHold(event)
        break
      case 'session':
        this.sessions.check(event)
        break
      case 'logout':
        this.sessions.noteLogout(event)
        break
      case 'truth':
        this.following.noteTruth(event)
        break
      case 'followed-load':
        this.following.noteLoad(event)
        break
      case 'sync':
        this.following.noteSync(event)
        break
      case 'followed-read':
        this.following.check(event)
        break
      case 'failure':
        this.checkFailure(event)
        break
      case 'upheaval':
        this.verdicts.noteUpheaval(event)
        break
      case 'mishap':
        this.verdicts.broken(event.rule, event.detail, [event])
    }
  }

  private checkFailure(failure: Failure): void {
    this.verdicts.applied('error')
    count(this.rejections, failure.code)
    if (isAllowed(failure)) return
    this.verdicts.broken('error', `A ${failure.operation} may not reject with ${failure.code}.`, [failure])
  }
}

/** An operation is one call of the library, so a batch counts once. */
export function operationsIn(event: HistoryEvent): number {
  if (event.kind === 'attestation') return 0
  if (event.kind === 'session') return event.steps.length
  return ['commit', 'load', 'followed-load', 'truth', 'upheaval', 'mishap'].includes(event.kind) ? 0 : 1
}
