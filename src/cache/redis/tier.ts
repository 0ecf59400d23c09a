import { Chain } from '../../chain.js'
import { ignore } from '../../ignore.js'
import { KeyMap } from '../../memory/key-map.js'
import type { TableKey } from '../../memory/table.js'
import type { Trust } from '../../policy/details.js'
import { escapeName, partitionOf } from '../../redis/keys.js'
import { serverPace, setTimer } from '../../time/clock.js'
import type { Core } from '../core.js'
import type { Read } from '../read.js'
import { Snapshot } from '../snapshot.js'
import { ANY_PARTITION } from './backlog.js'
import { Decoder } from './decoder.js'
import { Lane, type Operation, type PeekListener } from './lane.js'
import type { Hold, Lease } from './lease.js'
import { RENEW_EVERY_MS } from './lua-head.js'
import type { Namespace } from './namespace.js'
import type { Reply } from './partition.js'
import { formatOffer, StoredValue } from './record.js'
import { Replacement } from './replacement.js'
import { RedisWrite } from './write.js'

const MAX_VALUE_BYTES = 8 * 2 ** 20
/** What the round trips around a load add to it. */
const REFRESH_OVERHEAD_MS = 10
/** A plain read is tried first while more than this share of recent reads could have been answered by one. */
const PEEK_ABOVE = 0.5

/** How Redis took a load's result. With `trust`, it is stored and may be kept as a near copy. */
export type Stored = 'failed' | 'refused' | { readonly trust: Trust | undefined }

/** One resource's entries in Redis. */
export class RedisTier implements PeekListener {
  readonly keepsNearCopies: boolean
  readonly invalidationLagMs: number
  /** The `set` calls under way that no later change of their key has overtaken. */
  readonly replacements = new KeyMap<Replacement>()
  /** How many operations are waiting for the topology. Later ones must not pass them. */
  private unrouted = 0
  private lanes: Lane[] | undefined = undefined
  private readonly decoder: Decoder
  private readonly valueName: string
  /** How long after its load's start a value stays in Redis, where that is past its expiry. */
  private readonly keepMs: number
  private peekableShare = 1
  private tokens = 0
  private readonly holds = new Chain<Hold>()
  private isRenewalPlanned = false

  constructor(
    readonly core: Core,
    readonly namespace: Namespace,
  ) {
    const { isStrong, version, budgetMs, graceMs, ttl } = core.settings
    this.decoder = new Decoder(core)
    this.invalidationLagMs = namespace.nearLagMs
    this.keepsNearCopies = namespace.nearLagMs > 0 && !isStrong
    this.valueName = `\nv${escapeName(version)}\t`
    // An expired value still tells the next loader what has been learned about its key.
    this.keepMs = graceMs > 0 || ttl.strategy === 'learned' ? budgetMs + graceMs : 0
    if (isStrong) namespace.link.warnUnlessNoEviction('strong resources')
  }

  refreshMs(loadMs: number): number {
    return loadMs + REFRESH_OVERHEAD_MS
  }

  newToken(): string {
    return this.namespace.clientId + (this.tokens++).toString(36)
  }

  /** The key's partition, or `ANY_PARTITION` while the topology is not known. */
  partitionOf(key: TableKey): number {
    return this.laneOf(key)?.partition.index ?? ANY_PARTITION
  }

  /** Whether Redis may hold a value for the key that this instance has failed to invalidate. */
  isBehindOn(key: TableKey): boolean {
    return this.namespace.backlog.blocks(this.partitionOf(key))
  }

  submit(operation: Operation, isUnhurried = false): void {
    const { namespace } = this
    const lane = this.laneOf(operation.key)
    namespace.began()
    if (lane && this.unrouted === 0) {
      if (isUnhurried && (operation.offer?.length ?? 0) < 4096) lane.operations.addUnhurried(operation)
      else lane.operations.add(operation, operation.offer?.length)
      return
    }
    this.unrouted++
    namespace.link.ready().then(
      () => {
        this.unrouted--
        this.laneOf(operation.key)?.operations.add(operation)
      },
      (error) => {
        this.unrouted--
        operation.failed(error)
        namespace.ended(1)
      },
    )
  }

  sendAndForget(key: TableKey, command: string): void {
    this.submit({ key, command, done: ignore, failed: ignore })
  }

  /** Looks for the value with a plain read, if that is likely to find it. If not, the read boards a flight. */
  peek(read: Read, now: number): boolean {
    const lane = this.peekableShare > PEEK_ABOVE ? this.laneOf(read.key) : undefined
    if (!lane?.partition.knowsServerTime(now) || this.namespace.backlog.blocks(lane.partition.index))
      return false
    lane.peeks.add(read, lane.replySize.estimate)
    return true
  }

  peeked(first: Read, state: unknown, reply: Reply, now: number): void {
    const { reader } = this.core
    const stored = typeof state === 'string' ? StoredValue.find(state, this.valueName) : undefined
    const isValid =
      stored &&
      !stored.isMalformed &&
      stored.isVouchedForBy(reply.head) &&
      stored.since + reply.toLocal <= now
    const snapshot = isValid ? this.adopt(first.arg, first.key, stored, reply, now) : undefined
    for (let read: Read | undefined = first; read; read = read.twin) {
      if (snapshot && reader.offer(read, snapshot, 'redis', now)) {
        this.noteRead(true)
      } else {
        if (isValid) read.refusedGrant = stored.grantedMicros
        reader.board(read, now)
      }
    }
  }

  peekFailed(read: Read): void {
    read.skipsRedis = true
    this.core.reader.dispatch(read)
  }

  noteRead(wasPeekable: boolean): void {
    this.peekableShare += ((wasPeekable ? 1 : 0) - this.peekableShare) / 64
  }

  /** Decodes a valid value from Redis, and keeps a near copy where it may. Undefined if it is corrupt. */
  adopt(arg: unknown, key: TableKey, stored: StoredValue, reply: Reply, now: number): Snapshot | undefined {
    const { snapshots, entries, expiry, meter, writer } = this.core
    const isKept = this.keepsNearCopies && reply.trust !== undefined && !writer.isFenced(key)
    let snapshot: Snapshot | undefined
    try {
      if (!stored.isMalformed) {
        const value = isKept
          ? snapshots.decode(stored.encoded)
          : this.decoder.decode(key, stored.encoded, now)
        snapshot = new Snapshot(value, stored.since + reply.toLocal)
      }
      if (snapshot && isKept) snapshot.bytes = entries.sizeOf(snapshot.value, arg)
    } catch {
      snapshot = undefined
    }
    if (snapshot === undefined) {
      meter.badEntry(key)
      return undefined
    }
    // Whoever stored it may have had a larger budget.
    const longestMs = Math.min(stored.inheritedMs + expiry.longestTtlMs, this.core.settings.budgetMs)
    snapshot.expiresAt = Math.min(stored.expiresAt + reply.toLocal, snapshot.since + longestMs)
    snapshot.inheritedMs = stored.inheritedMs
    snapshot.leadMs = Math.min(stored.leadMs, Math.floor(expiry.longestTtlMs / 2))
    snapshot.isStale = stored.isStale
    snapshot.tags = stored.tags
    if (expiry.strategy) expiry.adopt(snapshot, key, stored.note, now)
    if (isKept && !this.core.shared.isClosed) entries.keep(key, snapshot, now, reply.trust)
    return snapshot
  }

  /** The valid value in Redis, however old. */
  look(arg: unknown, key: TableKey, then: (found: Snapshot | undefined | 'failed') => void): void {
    const done = (result: string, reply: Reply) => {
      const stored = result[0] === 'V' ? new StoredValue(result, 1, result.length) : undefined
      then(stored && this.adopt(arg, key, stored, reply, this.core.clock.now()))
    }
    if (this.isBehindOn(key)) then('failed')
    else this.submit({ key, command: 'look\t\t0', done, failed: () => then('failed') })
  }

  /** Gives a lease back, in exchange for storing the snapshot if there is one. */
  store(
    lease: Lease,
    snapshot: Snapshot | undefined,
    loadStartedAt: number,
    then: (stored: Stored) => void,
  ): void {
    this.holds.delete(lease)
    const operation: Operation = {
      key: lease.key,
      command: `store\t${lease.token}\t${snapshot?.lagMs ?? ''}`,
      offer: snapshot && this.offerOf(lease, snapshot, loadStartedAt),
      done: (result, reply) => then(snapshot ? this.outcomeOf(result, reply, snapshot) : 'refused'),
      failed: () => then('failed'),
    }
    // A lease that is given back empty may be claimed again at once.
    this.submit(operation, snapshot !== undefined)
  }

  offerOf(lease: Lease, snapshot: Snapshot, loadStartedAt: number): string {
    let { encoded = '' } = snapshot
    const bytes = encoded.length * 3 > MAX_VALUE_BYTES ? Buffer.byteLength(encoded) : 0
    if (bytes > MAX_VALUE_BYTES) {
      this.core.meter.oversized(lease.key, bytes, MAX_VALUE_BYTES)
      encoded = ''
    }
    return formatOffer(
      this.valueName,
      lease,
      snapshot,
      loadStartedAt,
      this.keepMs,
      this.core.expiry.noteOn(snapshot),
      encoded,
    )
  }

  /** Reads the result of an offer. Redis may have brought the expiry forward, to the end of a lag window. */
  outcomeOf(result: string, reply: Reply, snapshot: Snapshot): Stored {
    if (result[0] !== 'S') return result === 'X' ? 'refused' : { trust: undefined }
    if (snapshot.lagMs > 0)
      snapshot.expiresAt = Math.min(snapshot.expiresAt, Number(result.slice(1)) + reply.toLocal)
    return { trust: this.keepsNearCopies ? reply.trust : undefined }
  }

  startWrite(keys: TableKey[]): RedisWrite {
    return new RedisWrite(this, keys)
  }

  set(key: TableKey, snapshot: Snapshot): Promise<void> {
    return new Promise((resolve, reject) =>
      this.submit(new Replacement(this, key, snapshot, resolve, reject)),
    )
  }

  clear(): Promise<void> {
    return this.namespace.clear(this.core.settings.name)
  }

  /** Renews a lease or fence until it is released. Real time drives this, as it does their expiry. */
  hold(hold: Hold): void {
    this.holds.add(hold)
    this.planRenewal()
  }

  release(hold: Hold): void {
    this.holds.delete(hold)
  }

  private planRenewal(): void {
    if (this.isRenewalPlanned || this.holds.first === undefined) return
    this.isRenewalPlanned = true
    const renew = () => {
      this.isRenewalPlanned = false
      for (const { key, token } of this.holds) this.sendAndForget(key, `renew\t${token}\t`)
      this.planRenewal()
    }
    setTimer(serverPace, renew, RENEW_EVERY_MS)
  }

  private laneOf(key: TableKey): Lane | undefined {
    this.lanes ??= this.namespace
      .known()
      ?.map((partition) => new Lane(this.core, this.namespace, partition, this))
    const { lanes } = this
    return lanes && (lanes.length === 1 ? lanes[0] : lanes[partitionOf(String(key), lanes.length)])
  }
}
