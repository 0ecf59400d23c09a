import { StoreError } from '../../errors.js'
import type { History } from '../backend.js'
import type { Namespace } from './namespace.js'
import { Operation, type Partition } from './partition.js'
import { NO_SUBJECT, type Subject } from './protocol.js'

/** Every partition has every tag's mark, so the first one answers, and all times are from one server's clock. */
export class HistoryReader {
  private subject: Subject = NO_SUBJECT

  constructor(private readonly namespace: Namespace) {}

  async read(tags: readonly string[], lifeMs: number): Promise<History> {
    const { partitions } = this.namespace
    const partition = (partitions.known ?? (await partitions.all()))[0] as Partition
    if (!this.namespace.mayRead(partition)) {
      throw new StoreError(
        "The tags' history is unknown until Redis has confirmed an earlier invalidation.",
        'outage',
      )
    }
    if (this.subject.lifeMs !== lifeMs)
      this.subject = { ...NO_SUBJECT, resource: '(history)', lifeMs, hasTags: true }
    // Whoever takes the time will ask about it later, so the partition must last though it may hold no value.
    const operation = new Operation(this.subject, undefined, tags.length > 0 ? ['sync'] : ['depend', lifeMs])
    const { head, clock, serverSince } = await partition.submit(operation)
    const marks = await Promise.all(tags.map((tag) => partition.marks.latest([tag], head, 0)))
    return {
      now: clock / 1000,
      knownSince: serverSince / 1000,
      invalidatedAt: marks.map(({ id }) => (id > 0 ? Math.floor(id) / 1000 : -Infinity)),
      trust: partition.coherence?.trustFor(head),
    }
  }
}
