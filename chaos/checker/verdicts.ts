import { type HistoryEvent, MS, type Span, type Upheaval, type UpheavalEdge } from '../history.js'

/** Clients and servers count in whole milliseconds, and several such readings go into one age. */
export const ROUNDING = 5 * MS
/** The faults that undo a server's latest writes, and keep the earlier ones. */
export const ROLLBACK: readonly Upheaval[] = ['failover', 'snapshot restart']
/** The faults that can take any key, and leave no sign that it was there. */
export const ERASURE: readonly Upheaval[] = ['eviction', 'empty restart', 'clock forward']
export const DATA_LOSS = [...ROLLBACK, ...ERASURE]
/** The faults that may start a new epoch, and so end all leases and fences. */
export const NEW_EPOCH: readonly Upheaval[] = [...DATA_LOSS, 'migration', 'clock back']

export interface Violation {
  readonly rule: string
  readonly message: string
  readonly events: readonly HistoryEvent[]
}

export type Counts = Record<string, number>

export function count(counts: Counts, name: string, amount = 1): void {
  counts[name] = (counts[name] ?? 0) + amount
}

/** Where the rules report, and learn which exceptions were in force. */
export class Verdicts {
  /** How often each rule was applied. A rule that never was has proved nothing. */
  readonly checked: Counts = {}
  readonly excused: Counts = {}
  readonly violated: Counts = {}
  private readonly upheavals: { cause: Upheaval; start: number; end: number }[] = []

  constructor(private readonly onViolation: (violation: Violation) => void) {}

  noteUpheaval({ cause, isOver, end }: UpheavalEdge): void {
    const open = this.upheavals.findLast((upheaval) => upheaval.cause === cause)
    if (!isOver) this.upheavals.push({ cause, start: end, end: Infinity })
    else if (open) open.end = end
  }

  /** The first of `causes` that was under way at some time in the span. */
  during({ start, end }: Span, causes: readonly Upheaval[]): Upheaval | undefined {
    return this.upheavals.findLast(
      (one) => one.start <= end && one.end >= start && causes.includes(one.cause),
    )?.cause
  }

  applied(rule: string): void {
    count(this.checked, rule)
  }

  /** Reports a broken rule. Returns whether it is a violation, which it is unless there is an `excuse`. */
  broken(rule: string, message: string, events: readonly HistoryEvent[], excuse?: string): boolean {
    if (excuse) {
      count(this.excused, `${rule} (${excuse})`)
      return false
    }
    count(this.violated, rule)
    this.onViolation({ rule, message, events })
    return true
  }
}

export const inMs = (micros: number) => `${(micros / MS).toFixed(1)} ms`
