/** Which transactions had ended at one moment: all those below `next`, except the `running`, which are in order. */
export interface PgSnapshot {
  readonly next: number
  readonly running: readonly number[]
}

/** Reads a `pg_snapshot`. Its ids would need 285 years at a million transactions a second to pass 2^53. */
export function parseSnapshot(text: string): PgSnapshot {
  const [, next, running] = text.split(':')
  return { next: Number(next), running: running ? running.split(',').map(Number) : [] }
}

/** Every transaction below this had ended. */
export const oldestOf = ({ next, running }: PgSnapshot) => running[0] ?? next

export function snapshotText(snapshot: PgSnapshot): string {
  return `${oldestOf(snapshot)}:${snapshot.next}:${snapshot.running.join(',')}`
}

const hasEnded = (id: number, { next, running }: PgSnapshot) => id < next && !running.includes(id)

/** Whether a transaction below `limit` has ended in `snapshot`, and had not in `other`. */
export function isAhead(snapshot: PgSnapshot, other: PgSnapshot, limit = snapshot.next): boolean {
  return other.next < limit || other.running.some((id) => id < limit && hasEnded(id, snapshot))
}
