import { ignore } from '../../ignore.js'
import type { TableKey } from '../../memory/table.js'
import { escapeName } from '../../redis/keys.js'
import type { Claim, Fence, Lease, Offer, Peek, ResourceFacts, Shelf, Verdict } from '../backend.js'
import { Lane, needsMarks, UNAVAILABLE } from './lane.js'
import { LEASE_MS, SHORTEST_STAY_MS } from './limits.js'
import type { Namespace } from './namespace.js'
import { Operation, type Partition } from './partition.js'
import {
  formatValue,
  RESULT,
  type Reply,
  type Step,
  StoredValue,
  type Subject,
  timeOf,
  versionSuffix,
} from './protocol.js'
import { Renewed } from './renewals.js'

const STORED: Claim = { kind: 'stored' }
const FENCED: Claim = { kind: 'fenced' }

class RedisLease extends Renewed implements Lease {
  readonly kind = 'lease'
  readonly epoch: string
  readonly id: number
  /** The server's time at the grant, which was before `receivedAt` on the cache's clock. */
  readonly grantedAt: number

  constructor(
    readonly lane: Lane,
    readonly subject: Subject,
    readonly redisKey: string,
    grant: Reply,
    readonly receivedAt: number,
    /** When the key was last invalidated, by the server's clock, or 0 if that is outside every window. */
    readonly changedAt: number,
  ) {
    super()
    this.epoch = grant.head.epoch
    this.id = grant.clock
    this.grantedAt = grant.now
  }

  renew(): void {
    this.send(['renew', this.epoch, this.id]).catch(ignore)
  }

  send(step: Step): Promise<Reply> {
    return this.lane.partition.submit(new Operation(this.subject, this.redisKey, step))
  }
}

class RunningFence extends Renewed {
  constructor(readonly renew: () => void) {
    super()
  }
}

/** When a value's key expires. It stays through the window, to tell the next load of the last change. */
function tillOf(offer: Offer, since: number, windowEnd: number, now: number): string {
  return String(
    Math.max(since + Math.floor(offer.usefulUntil - offer.since), windowEnd, now + SHORTEST_STAY_MS),
  )
}

/** One resource's entries in Redis: each call of the contract, as operations of the script. */
export class RedisShelf implements Shelf {
  private readonly subject: Subject
  private readonly lanes: Lane[] = []

  constructor(
    private readonly namespace: Namespace,
    private readonly facts: ResourceFacts,
  ) {
    const { name, version, isStrong, windowMs } = facts
    const holdMs = facts.holdMs + LEASE_MS
    const lifeMs = Math.max(facts.lifeMs + SHORTEST_STAY_MS, holdMs)
    this.subject = {
      resource: escapeName(name),
      version: versionSuffix(version),
      isStrong,
      lifeMs,
      holdMs,
      windowMs,
      hasTags: false,
    }
  }

  peek(key: TableKey): Promise<Peek> {
    const lane = this.knownLane(key)
    if (lane) return this.namespace.mayRead(lane.partition) ? lane.peek(key) : Promise.resolve(UNAVAILABLE)
    return this.waitForLane(key).then(
      (found) => (this.namespace.mayRead(found.partition) ? found.peek(key) : UNAVAILABLE),
      () => UNAVAILABLE,
    )
  }

  async claim(key: TableKey, refusedValue: number, refusedLease: number): Promise<Claim> {
    const { namespace } = this
    try {
      const lane = this.knownLane(key) ?? (await this.waitForLane(key))
      if (!namespace.mayRead(lane.partition)) return UNAVAILABLE
      const redisKey = lane.redisKey(key)
      const step: Step = ['claim', refusedValue, Math.min(refusedLease, Number.MAX_SAFE_INTEGER)]
      const operation = new Operation(this.subject, redisKey, step)
      const reply = await lane.partition.submit(operation)
      const { result } = operation
      if (typeof result === 'string') return this.lease(lane, redisKey, reply, this.changeTimeIn(key, result))
      if (typeof result === 'number')
        return result === RESULT.stored ? STORED : result === RESULT.fenced ? FENCED : namespace.noteFull()
      const [id, remainingMs, followsFailure] = result
      const wait = (waitedMs: number) => namespace.waitForLease(redisKey, waitedMs, remainingMs)
      return {
        kind: 'busy',
        id,
        since: timeOf(id) + lane.toLocal(),
        followsFailure: followsFailure === 1,
        wait,
      }
    } catch {
      return UNAVAILABLE
    }
  }

  /** The load began after its lease was granted, so dating it from the grant errs toward older. */
  async commit(lease: RedisLease, offer: Offer): Promise<Verdict> {
    const { lane, epoch, id, changedAt } = lease
    const { partition } = lane
    this.namespace.leases.delete(lease)
    const since = lease.grantedAt - Math.ceil(Math.max(offer.inheritedMs, lease.receivedAt - offer.since))
    const now = lease.grantedAt + Math.ceil(this.namespace.host.clock.now() - lease.receivedAt)
    const till = tillOf(offer, since, changedAt + this.sharedWindowMs(partition), now)
    const operation = new Operation(
      this.subject,
      lease.redisKey,
      ['commit', epoch, id, till],
      formatValue(offer, since, changedAt),
    )
    if (offer.tags) this.subject.hasTags = true
    try {
      const reply = await partition.submit(operation)
      if (operation.result === RESULT.refused) return 'void'
      const mark = needsMarks(offer.tags, since, offer.windowMs, reply.head)
        ? await partition.marks.latest(offer.tags, reply.head)
        : 0
      return mark >= id ? 'void' : this.verdictOn(operation, reply, lane, offer, changedAt, mark)
    } catch {
      return 'unavailable'
    }
  }

  async abandon(lease: RedisLease, hasFailed: boolean): Promise<void> {
    this.namespace.leases.delete(lease)
    await lease.send(['abandon', lease.epoch, lease.id, hasFailed]).catch(ignore)
  }

  async set(key: TableKey, offer: Offer): Promise<Verdict> {
    const { host, link } = this.namespace
    if (offer.tags) this.subject.hasTags = true
    let lane: Lane | undefined
    try {
      lane = this.knownLane(key) ?? (await this.waitForLane(key))
      const { partition } = lane
      const operation = new Operation(this.subject, lane.redisKey(key), ['sync'])
      operation.date = ({ earliest, latest }) => {
        const since = earliest - Math.ceil(host.clock.now() - offer.since)
        operation.step = [
          'set',
          latest + link.timeoutMs,
          tillOf(offer, since, latest + this.sharedWindowMs(partition), latest),
        ]
        operation.text = formatValue(offer, since, latest)
      }
      const reply = await partition.submit(operation, offer.text?.length)
      if (reply.otherVersions.length > 0) await this.invalidateVersions(lane, key, reply)
      return operation.result === RESULT.refused
        ? 'void'
        : this.verdictOn(operation, reply, lane, offer, 0, 0)
    } catch (error) {
      throw this.retryLater(key, ['invalidate'], error)
    }
  }

  invalidate(key: TableKey): Promise<void> {
    return this.changeOrRetry(key, ['invalidate'])
  }

  fence(key: TableKey, wantsLease: boolean): Fence {
    const { namespace } = this
    const token = namespace.newToken()
    const running = new RunningFence(() => void this.change(key, ['fence', token, false]).catch(ignore))
    namespace.fences.add(running)
    return {
      raised: this.change(key, ['fence', token, wantsLease]),
      lift: () => {
        namespace.fences.delete(running)
        return this.changeOrRetry(key, ['lift', token])
      },
    }
  }

  clear(): Promise<void> {
    return this.namespace.everywhere(this.subject, ['clear'])
  }

  /** Invalidates a key in every version. Gives the lease, if the step was a fence that got one. */
  private async change(key: TableKey, step: Step): Promise<Lease | undefined> {
    const lane = this.knownLane(key) ?? (await this.waitForLane(key))
    const redisKey = lane.redisKey(key)
    const operation = new Operation(this.subject, redisKey, step)
    const reply = await lane.partition.submit(operation)
    if (reply.otherVersions.length > 0) await this.invalidateVersions(lane, key, reply)
    return operation.result === RESULT.done ? this.lease(lane, redisKey, reply, reply.now) : undefined
  }

  /** A script may touch only the keys that it is given, so other versions take a second run. */
  private invalidateVersions(lane: Lane, key: TableKey, { otherVersions }: Reply): Promise<unknown> {
    const invalidate = (version: string) =>
      lane.partition.submit(new Operation(this.subject, lane.redisKey(key, version), ['invalidate']))
    return Promise.all(otherVersions.map(invalidate))
  }

  private changeOrRetry(key: TableKey, step: Step): Promise<void> {
    return this.change(key, step).then(ignore, (error) => Promise.reject(this.retryLater(key, step, error)))
  }

  /** Returns the error. */
  private retryLater(key: TableKey, step: Step, error: unknown): unknown {
    const id = `${this.subject.resource} ${step.join(' ')} ${key}`
    this.namespace.backlog.add(this.knownLane(key)?.partition.index, id, () => this.change(key, step))
    return error
  }

  private lease(lane: Lane, redisKey: string, grant: Reply, changedAt: number): Lease {
    const lease = new RedisLease(
      lane,
      this.subject,
      redisKey,
      grant,
      this.namespace.host.clock.now(),
      changedAt,
    )
    this.namespace.leases.add(lease)
    return lease
  }

  private changeTimeIn(key: TableKey, start: string): number {
    if (start === '') return 0
    const { isForeign, changedAt } = new StoredValue(start)
    if (isForeign) this.facts.foundBadEntry(key)
    return isForeign ? 0 : changedAt
  }

  /** A near copy of what Redis does not hold would be right, but would hide that the value is not shared. */
  private verdictOn(
    { result }: Operation,
    reply: Reply,
    lane: Lane,
    offer: Offer,
    changedAt: number,
    mark: number,
  ): Verdict {
    if (result === RESULT.full) this.namespace.noteFull()
    const receipt = lane.receipt(reply.head, reply, changedAt, mark, offer.windowMs > 0 ? lane.toLocal() : 0)
    return offer.text === undefined ? { ...receipt, trust: undefined } : receipt
  }

  private sharedWindowMs(partition: Partition): number {
    return partition.lastReplies.get(this.subject)?.sharedWindowMs ?? this.subject.windowMs
  }

  private knownLane(key: TableKey): Lane | undefined {
    const partition = this.namespace.partitionOf(key)
    return partition && this.laneIn(partition)
  }

  private async waitForLane(key: TableKey): Promise<Lane> {
    return this.laneIn(await this.namespace.waitForPartitionOf(key))
  }

  private laneIn(partition: Partition): Lane {
    const { host, link } = this.namespace
    this.lanes[partition.index] ??= new Lane(partition, this.facts, this.subject, host, (key) =>
      link.escapeKey(key),
    )
    return this.lanes[partition.index] as Lane
  }
}
