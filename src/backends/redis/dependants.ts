import { ignore } from '../../ignore.js'
import { steadyNow } from '../../time/clock.js'
import type { Namespace } from './namespace.js'
import { Operation, type Partition } from './partition.js'
import { markStep, NO_SUBJECT, type Reply, type Subject } from './protocol.js'

/** A request for somewhat longer than is needed spares the next reads one of their own. */
const EXTRA = 1.25

/**
 * Whether values are built from one resource's, so that its invalidations must leave marks for them. Those values
 * may be in any partition, so every partition is told: whichever holds such a value also knows that it may.
 */
export class Dependants {
  /** On the steady clock. */
  private expectedUntil = 0
  private request:
    | { readonly until: number; epochs: string | undefined; readonly done: Promise<boolean> }
    | undefined
  /** By partition: its epoch when all the others were last asked. */
  private readonly surveyed: string[] = []
  private surveying: Promise<boolean> | undefined = undefined

  constructor(
    private readonly namespace: Namespace,
    private readonly subject: Subject,
  ) {}

  private get areExpected(): boolean {
    return this.expectedUntil > 0 && this.expectedUntil > steadyNow()
  }

  expect(lifeMs: number): Promise<boolean> {
    const now = steadyNow()
    const { request } = this
    // A partition that has begun a new epoch has forgotten.
    if (request && request.until >= now + lifeMs && (request.epochs ?? this.epochs()) === this.epochs())
      return request.done
    const ms = Math.ceil(lifeMs * EXTRA)
    this.expectedUntil = Math.max(this.expectedUntil, now + ms)
    const done = this.askAll((partition) =>
      partition.submit(new Operation(this.subject, undefined, ['depend', ms])),
    ).then(
      (replies) => {
        next.epochs = replies.map(({ head }) => head.epoch).join()
        return true
      },
      () => {
        if (this.request === next) this.request = undefined
        return false
      },
    )
    const next: NonNullable<typeof request> = { until: now + ms, epochs: undefined, done }
    this.request = next
    return done
  }

  /** Drops this cache's own copies at once, whatever Redis will say. */
  forgetLocally(tag: () => string): void {
    if (this.areExpected) this.namespace.host.notify({ type: 'tag', tag: tag() })
  }

  /**
   * Follows an invalidation that `reply` confirmed. The order matters: a load that takes its lease after the
   * mark must find the inner value gone. Undefined if there is nothing to do.
   */
  mark(tag: () => string, partition: Partition, reply: Reply): Promise<void> | undefined {
    this.learn(reply)
    if (this.areExpected) return this.markEverywhere(tag())
    const isAlone = this.namespace.partitions.known?.length === 1
    if (isAlone || this.surveyed[partition.index] === reply.head.epoch) return undefined
    return this.survey().then((isComplete) => {
      if (this.areExpected) return this.markEverywhere(tag())
      // A shard that is away gets its mark when it is back, but nothing suggests that it needs one.
      if (!isComplete) this.markEverywhere(tag()).catch(ignore)
      return undefined
    })
  }

  /** After a `clear`, which has asked every partition. */
  markAll(tag: string, replies: Reply[]): Promise<void> | undefined {
    for (const reply of replies) this.learn(reply)
    return this.areExpected ? this.markEverywhere(tag) : undefined
  }

  /** A partition with a new epoch may have lost what the others still know. */
  private survey(): Promise<boolean> {
    this.surveying ??= Promise.resolve(this.namespace.partitions.all())
      .then((partitions) => Promise.allSettled(partitions.map((partition) => partition.sync(this.subject))))
      .then((outcomes) => {
        this.surveying = undefined
        const replies = outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? [outcome.value] : []))
        for (const reply of replies) this.learn(reply)
        if (replies.length < outcomes.length) return false
        for (const [index, { head }] of replies.entries()) this.surveyed[index] = head.epoch
        return true
      })
    return this.surveying
  }

  private learn({ dependantsMs }: Reply): void {
    if (dependantsMs > 0) this.expectedUntil = Math.max(this.expectedUntil, steadyNow() + dependantsMs)
  }

  /** The values inherit the inner one's commit window, so the mark needs none of its own. */
  private async markEverywhere(tag: string): Promise<void> {
    try {
      await this.namespace.everywhere(NO_SUBJECT, markStep(tag, 'committed', 0))
    } finally {
      this.namespace.host.notify({ type: 'tag', tag })
    }
  }

  private async askAll(ask: (partition: Partition) => Promise<Reply>): Promise<Reply[]> {
    return Promise.all((await this.namespace.partitions.all()).map(ask))
  }

  private epochs(): string | undefined {
    return this.namespace.partitions.known?.map(({ epoch }) => epoch).join()
  }
}
