import { ignore } from '../../ignore.js'
import type { TableKey } from '../../memory/table.js'
import { escapeName } from '../../redis/keys.js'
import type { Claim, Fence, Lease, Offer, Peek, ResourceFacts, Shelf, Verdict } from '../backend.js'
import { clearTag, keyTag } from '../tags.js'
import { Dependants } from './dependants.js'
import { Lane, UNAVAILABLE } from './lane.js'
import { RedisLease, tillOf } from './lease.js'
import { LEASE_MS, SHORTEST_STAY_MS } from './limits.js'
import type { Mark } from './marks.js'
import type { Namespace } from './namespace.js'
import { Operation, type Partition } from './partition.js'
import {
  formatValue,
  RESULT,
  type Reply,
  type Step,
  StoredValue,
  type Subject,
  versionSuffix,
} from './protocol.js'
import { Renewed } from './renewals.js'

const STORED: Claim = { kind: 'stored' }
const FENCED: Claim = { kind: 'fenced' }
const unavailable = () => UNAVAILABLE
const unconfirmed = (): Verdict => 'unavailable'
const INVALIDATE: Step = ['invalidate', 0]

class RunningFence extends Renewed {
  constructor(readonly renew: () => void) {
    super()
  }
}

/** One resource's entries in Redis: each call of the contract, as operations of the script. */
export class RedisShelf implements Shelf {
  private readonly subject: Subject
  private readonly dependants: Dependants
  private readonly lanes: Lane[] = []

  constructor(
    private readonly namespace: Namespace,
    private readonly facts: ResourceFacts,
  ) {
    const { name, isStrong, windowMs } = facts
    const holdMs = facts.holdMs + LEASE_MS
    const lifeMs = Math.max(facts.lifeMs + SHORTEST_STAY_MS, holdMs)
    const version = versionSuffix(facts.version)
    this.subject = { resource: escapeName(name), version, isStrong, lifeMs, holdMs, windowMs, hasTags: false }
    this.dependants = new Dependants(namespace, this.subject)
  }

  peek(key: TableKey): Promise<Peek> {
    return this.inLane<Peek>(key, this.peekIn, unavailable)
  }

  claim(key: TableKey, refusedValue: number, refusedLease: number): Promise<Claim> {
    const ask = (lane: Lane) => {
      if (!this.namespace.mayRead(lane.partition)) return Promise.resolve(UNAVAILABLE)
      const step: Step = ['claim', finite(refusedValue), finite(refusedLease)]
      const conclude = (reply: Reply, operation: Operation) => this.claimIn(lane, key, reply, operation)
      return lane.partition.submit(
        new Operation(this.subject, lane.redisKey(key), step),
        conclude,
        unavailable,
      )
    }
    return this.inLane<Claim>(key, ask, unavailable)
  }

  /** The load began after its lease was granted, so dating it from the grant errs toward older. */
  commit(lease: RedisLease, offer: Offer): Promise<Verdict> {
    const { lane, epoch, id, keyChangedAt, toLocal } = lease
    this.namespace.leases.delete(lease)
    const since = lease.grantedAt - Math.ceil(Math.max(offer.inheritedMs, lease.receivedAt - offer.since))
    const now = Math.ceil(this.namespace.host.clock.now() - toLocal)
    const step: Step = ['commit', epoch, id, tillOf(offer, since, keyChangedAt + lane.sharedWindowMs, now)]
    const operation = new Operation(
      this.subject,
      lease.redisKey,
      step,
      formatValue(offer, since, keyChangedAt),
    )
    if (offer.tags) this.subject.hasTags = true
    const verdictBy = (reply: Reply, mark: Mark): Verdict => {
      if (mark.id >= id) return 'void'
      const trust = offer.text === undefined ? undefined : this.trustIn(operation, lane, reply)
      return { trust, changedAt: Math.max(lease.changedAt, mark.changedAt + toLocal) }
    }
    const conclude = (reply: Reply) => {
      if (operation.result === RESULT.refused) return 'void'
      const mark = lane.markOn(offer.tags, since, offer.windowMs, reply.head)
      return mark instanceof Promise
        ? mark.then((read) => verdictBy(reply, read), unconfirmed)
        : verdictBy(reply, mark)
    }
    return lane.partition.submit<Verdict>(operation, conclude, unconfirmed)
  }

  async abandon(lease: RedisLease, mayRecur: boolean): Promise<void> {
    this.namespace.leases.delete(lease)
    await lease.lane.send(lease.redisKey, ['abandon', lease.epoch, lease.id, mayRecur]).catch(ignore)
  }

  set(key: TableKey, offer: Offer): Promise<Verdict> {
    const { link } = this.namespace
    if (offer.tags) this.subject.hasTags = true
    const operation = new Operation(this.subject, undefined, INVALIDATE)
    operation.bytes = offer.text?.length ?? 0
    operation.date = ({ earliest, latest, now }) => {
      const since = earliest - Math.ceil(now - offer.since)
      const changedAt = earliest - this.facts.commitWindowMs
      const till = tillOf(offer, since, changedAt + (this.knownLane(key)?.sharedWindowMs ?? 0), latest)
      operation.step = ['set', earliest + link.timeoutMs, till]
      operation.text = formatValue(offer, since, changedAt)
    }
    return this.change(key, operation, INVALIDATE, (lane, reply) =>
      operation.result === RESULT.refused
        ? 'void'
        : { trust: this.trustIn(operation, lane, reply), changedAt: -Infinity },
    )
  }

  invalidate(key: TableKey): Promise<void> {
    return this.changeOrRetry(key, INVALIDATE)
  }

  fence(key: TableKey, purpose: 'write' | 'writeThrough' | 'transaction'): Fence {
    const { namespace } = this
    const token = namespace.newToken()
    const earlierMs = purpose === 'transaction' ? this.facts.commitWindowMs : 0
    const raise = <Result>(
      wantsLease: boolean,
      conclude: (lane: Lane, reply: Reply, operation: Operation) => Result,
    ) =>
      this.change(
        key,
        new Operation(this.subject, undefined, ['fence', token, earlierMs, wantsLease]),
        undefined,
        conclude,
      )
    const running = new RunningFence(() => {
      const lane = this.knownLane(key)
      lane?.send(lane.redisKey(key), ['fence', token, earlierMs, false]).catch(ignore)
    })
    namespace.fences.add(running)
    return {
      raised: raise(purpose === 'writeThrough', (lane, reply, { result }) =>
        result === RESULT.done
          ? this.lease(lane, lane.redisKey(key), reply, reply.now - this.facts.commitWindowMs)
          : undefined,
      ),
      lift: () => {
        namespace.fences.delete(running)
        return this.changeOrRetry(key, ['lift', token, earlierMs])
      },
    }
  }

  async clear(): Promise<void> {
    const { namespace, dependants } = this
    const tag = clearTag(this.facts.name)
    dependants.forgetLocally(() => tag)
    await namespace.everywhere(this.subject, ['clear'], (replies) => dependants.markAll(tag, replies))
  }

  expectDependants(lifeMs: number): Promise<boolean> {
    return this.dependants.expect(lifeMs)
  }

  private readonly peekIn = (lane: Lane, key: TableKey): Promise<Peek> =>
    this.namespace.mayRead(lane.partition) ? lane.peek(key) : Promise.resolve(UNAVAILABLE)

  private claimIn(lane: Lane, key: TableKey, reply: Reply, { result, key: redisKey = '' }: Operation): Claim {
    const { namespace } = this
    if (typeof result === 'string') return this.lease(lane, redisKey, reply, this.changeTimeIn(key, result))
    if (result === RESULT.stored) return STORED
    if (typeof result === 'number') return result === RESULT.fenced ? FENCED : namespace.noteFull()
    const [id, since, remainingMs, followsFailure] = result
    const wait = (waitedMs: number) => namespace.waitForLease(redisKey, waitedMs, remainingMs)
    return {
      kind: 'busy',
      id,
      since: since + lane.partition.toLocal(),
      followsFailure: followsFailure === 1,
      wait,
    }
  }

  /**
   * Runs an operation that invalidates the key, then does the same for the key's other versions and for the values
   * that were built from it. If Redis does not confirm the first two, `retryStep` is tried until it does.
   */
  private change<Result>(
    key: TableKey,
    operation: Operation,
    retryStep: Step | undefined,
    conclude: (lane: Lane, reply: Reply, operation: Operation) => Result,
  ): Promise<Result> {
    const tag = () => keyTag(this.facts.name, key)
    this.dependants.forgetLocally(tag)
    let lane: Lane
    const fail = (error: unknown): never => {
      if (retryStep) this.retryLater(lane, key, retryStep)
      throw error
    }
    const markDependants = (reply: Reply) =>
      this.dependants.mark(tag, lane.partition, reply)?.then(() => conclude(lane, reply, operation)) ??
      conclude(lane, reply, operation)
    const dropOthers = (reply: Reply) =>
      reply.otherVersions.length > 0
        ? this.invalidateVersions(lane, key, reply).then(() => markDependants(reply), fail)
        : markDependants(reply)
    const run = (found: Lane) => {
      lane = found
      operation.key = lane.redisKey(key)
      return lane.partition.submit(operation, dropOthers, fail)
    }
    return this.inLane(key, run, fail)
  }

  /** A script may touch only the keys that it is given, so other versions take a second run. */
  private invalidateVersions(lane: Lane, key: TableKey, { otherVersions }: Reply): Promise<unknown> {
    return Promise.all(otherVersions.map((version) => lane.send(lane.redisKey(key, version), INVALIDATE)))
  }

  private changeOrRetry(key: TableKey, step: Step): Promise<void> {
    return this.change(key, new Operation(this.subject, undefined, step), step, ignore)
  }

  private retryLater(lane: Lane | undefined, key: TableKey, step: Step): void {
    const retry = () => this.change(key, new Operation(this.subject, undefined, step), undefined, ignore)
    this.namespace.backlog.add(
      lane?.partition.index,
      `${this.subject.resource} ${step.join(' ')} ${key}`,
      retry,
    )
  }

  private lease(lane: Lane, redisKey: string, grant: Reply, changedAt: number): Lease {
    // After the server's clock has stepped back, a change would lie in the future, and its window with it.
    const keyChangedAt = Math.min(changedAt, grant.now)
    const lease = new RedisLease(lane, redisKey, grant, this.namespace.host.clock.now(), keyChangedAt)
    this.namespace.leases.add(lease)
    return lease
  }

  private changeTimeIn(key: TableKey, start: string): number {
    if (start === '') return 0
    const { isForeign, changedAt } = new StoredValue(start)
    if (isForeign) this.facts.foundBadEntry(key)
    return isForeign ? 0 : changedAt
  }

  private trustIn({ result }: Operation, lane: Lane, reply: Reply) {
    if (result === RESULT.full) this.namespace.noteFull()
    return lane.partition.coherence?.trustFor(reply.head)
  }

  private knownLane(key: TableKey): Lane | undefined {
    const partition = this.namespace.partitionOf(key)
    return partition && this.laneIn(partition)
  }

  /** `recover` is for when Redis is away before it has said how its keys are laid out. */
  private inLane<Result>(
    key: TableKey,
    work: (lane: Lane, key: TableKey) => Promise<Result>,
    recover: (error: unknown) => Result,
  ): Promise<Result> {
    const lane = this.knownLane(key)
    if (lane) return work(lane, key)
    return this.namespace
      .waitForPartitionOf(key)
      .then((partition) => work(this.laneIn(partition), key), recover)
  }

  laneIn(partition: Partition): Lane {
    const { host, link } = this.namespace
    this.lanes[partition.index] ??= new Lane(partition, this.facts, this.subject, host, link)
    return this.lanes[partition.index] as Lane
  }
}

const finite = (id: number) => Math.min(id, Number.MAX_SAFE_INTEGER)
