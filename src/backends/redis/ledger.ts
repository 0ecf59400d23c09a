import { StoreError } from '../../errors.js'
import { escapeName } from '../../redis/keys.js'
import type { Drops, KeyDrops, Ledger, Page, Trust } from '../backend.js'
import { keyTag } from '../tags.js'
import { Dependants } from './dependants.js'
import { READING_LIFE_MS } from './limits.js'
import type { Namespace } from './namespace.js'
import { Operation, type Partition } from './partition.js'
import {
  type Head,
  ledgerKey,
  markStep,
  NO_SUBJECT,
  parsePage,
  RESULT,
  resourcePrefix,
  type Subject,
  timeOf,
  versionSuffix,
} from './protocol.js'

/** Keeps one run's notice short enough for the log, from which a process that missed it catches up. */
const DROPS_PER_RUN = 200

/** Some of a write's drops, which go in one run. */
interface Chunk {
  readonly subject: Subject
  readonly operations: Operation[]
  /** For keys: the tags of the values that were built from them. */
  readonly dependants?: { readonly of: Dependants; readonly tags: (() => string)[] }
}

/** A feed's ledger in Redis: one page in each partition, beside the entries that it speaks of. */
export class RedisLedger implements Ledger {
  private partitions: readonly Partition[] = []
  private readonly heard = new WeakMap<Trust, Page>()
  private readonly dependants = new Map<string, Dependants>()

  constructor(
    private readonly namespace: Namespace,
    readonly name: string,
  ) {}

  get parts(): number {
    return this.partitions.length
  }

  async read(needsAll: boolean): Promise<Page[]> {
    this.partitions = await this.namespace.partitions.all()
    const reading = this.partitions.map((partition) => this.readIn(partition))
    const outcomes = await Promise.allSettled(reading)
    const pages = outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? [outcome.value] : []))
    return needsAll || pages.length === 0 ? Promise.all(reading) : pages
  }

  timeIn({ part }: Page): number {
    return (this.partitions[part] as Partition).clock.earliest
  }

  /**
   * Each run replaces the page, and only the one that the run before it left. So a server that has lost some
   * drops, as a replica that takes over may have, has lost that page too, and takes no later proof.
   */
  async write(page: Page, text: string, until: number, drops?: Drops): Promise<Page | undefined> {
    const partition = this.partitions[page.part] as Partition
    const key = ledgerKey(partition.keys.head, this.name)
    const chunks = drops ? this.chunksOf(partition, drops) : [{ subject: NO_SUBJECT, operations: [] }]
    let { id } = page
    let head: Head | undefined
    for (const { subject, operations, dependants } of chunks as Chunk[]) {
      const swap = new Operation(subject, key, ['swap', id, String(Math.ceil(until))], text)
      const reply = await partition.runForFeed(subject, [swap, ...operations])
      if (reply.results[0] === RESULT.full) throw new StoreError('Redis has reached maxmemory.', 'full')
      if (reply.results[0] !== RESULT.done) return undefined
      await Promise.all(dependants?.tags.map((tag) => dependants.of.mark(tag, partition, reply)) ?? [])
      id = reply.clock
      head = reply.head
    }
    return head ? this.hear(partition, head, { ...page, id, text, toLocal: partition.toLocal() }) : page
  }

  heardBy(trust: Trust): Page | undefined {
    return this.heard.get(trust)
  }

  private async readIn(partition: Partition): Promise<Page> {
    const keys = ['', ledgerKey(partition.keys.head, this.name)]
    let read = await partition.read(keys)
    if (!read.isChecked || read.head.epoch !== partition.epoch || partition.clock.ageMs > READING_LIFE_MS) {
      await partition.sync(NO_SUBJECT)
      read = await partition.read(keys)
    }
    const { head, texts, isChecked } = read
    const stored = isChecked ? texts[1] : null
    if (timeOf(parsePage(stored, head).id) > partition.clock.datesUntil) await partition.sync(NO_SUBJECT)
    // A new epoch's clock cannot date the last one's page.
    return this.hear(partition, head, partition.pageOf(head.epoch === partition.epoch ? stored : null, head))
  }

  /** Near copies may use a page only after every invalidation that came before it. */
  private async hear({ coherence }: Partition, head: Head, page: Page): Promise<Page> {
    const trust = await coherence?.reach(head)
    if (trust) this.heard.set(trust, page)
    return page
  }

  private chunksOf(partition: Partition, { keys, tags }: Drops): Chunk[] {
    const marks = [...tags].map((tag) => new Operation(NO_SUBJECT, undefined, markStep(tag, 'committed', 0)))
    return [
      ...keys.flatMap((drops) => this.keyChunksOf(partition, drops)),
      ...inChunks(marks).map((operations) => ({ subject: NO_SUBJECT, operations })),
    ]
  }

  private keyChunksOf(partition: Partition, { resource, version, commitWindowMs, lagMs, keys }: KeyDrops) {
    const { namespace } = this
    const suffix = versionSuffix(version)
    const subject = {
      ...NO_SUBJECT,
      resource: escapeName(resource),
      version: suffix,
      windowMs: commitWindowMs + lagMs,
    }
    const prefix = resourcePrefix(partition.keys.head, resource)
    const dependants = this.dependants.get(resource) ?? new Dependants(namespace, subject)
    this.dependants.set(resource, dependants)
    return inChunks(keys.filter((key) => namespace.partitionOf(key) === partition)).map((chunk) => ({
      subject,
      operations: chunk.map(
        (key) =>
          new Operation(subject, prefix + namespace.link.escapeKey(String(key)) + suffix, [
            'invalidate',
            commitWindowMs,
          ]),
      ),
      dependants: { of: dependants, tags: chunk.map((key) => () => keyTag(resource, key)) },
    }))
  }
}

function inChunks<Item>(items: Item[]): Item[][] {
  const count = Math.ceil(items.length / DROPS_PER_RUN)
  return Array.from({ length: count }, (_, i) => items.slice(i * DROPS_PER_RUN, (i + 1) * DROPS_PER_RUN))
}
