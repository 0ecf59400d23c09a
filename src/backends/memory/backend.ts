// The memory backend holds no values, since each cache's local copies are the only ones. It keeps the fences and
// the times of recent changes, and tells the other caches of its namespace about each invalidation at once.
import { KeyIndex } from '../../memory/key-index.js'
import { RecentChanges } from '../../memory/recent-changes.js'
import type { TableKey } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import type {
  Backend,
  BackendHost,
  Claim,
  Drops,
  Fence,
  History,
  Lease,
  Ledger,
  Notice,
  Offer,
  Peek,
  Receipt,
  ResourceFacts,
  Shelf,
  Stage,
  Trust,
  Verdict,
} from '../backend.js'
import { clearTag, keyTag } from '../tags.js'
import { MemoryLedger } from './ledger.js'

type ResourceNotice = Exclude<Notice, { type: 'tag' }>

/** What all caches of a namespace know about one resource. */
interface SharedResource {
  /** How many writes are running on each key. */
  readonly fences: KeyIndex<number>
  hasDependants: boolean
}

interface Namespace {
  readonly members: Set<MemoryBackend>
  readonly resources: Map<string, SharedResource>
}

const USUAL_HOLD_MS = 60_000
/** A source has a new name after each restart. A ledger that is forgotten goes on for those who hold it. */
const MAX_LEDGERS = 256
const ALWAYS: Trust = { confirmedAt: Infinity, renew() {} }
const UNCHANGED: Receipt = { trust: ALWAYS, changedAt: -Infinity }

/** When things last changed at each stage, so that a transaction hides nobody else's pending change. */
class ChangeTimes {
  private readonly at: Record<Stage, RecentChanges>

  constructor(private readonly clock: Clock) {
    this.at = {
      pending: new RecentChanges(clock),
      open: new RecentChanges(clock),
      committed: new RecentChanges(clock),
    }
  }

  /** Earlier changes were not kept for this long, so anything may have changed with the latest of them. */
  keepFor(ms: number, committedMs = ms): void {
    for (const [stage, changes] of Object.entries(this.at)) {
      const wantedMs = stage === 'committed' ? committedMs : ms
      if (wantedMs <= changes.keepMs) continue
      changes.keepMs = wantedMs
      changes.recordAll(changes.latest)
    }
  }

  /** Without a name, everything has changed. */
  record(name: TableKey | undefined, stage: Stage): void {
    const changes = this.at[stage]
    const now = this.clock.now()
    if (name === undefined || changes.keepMs === 0) changes.recordAll(now)
    else changes.record(name, now, now)
    if (name !== undefined && stage === 'committed') this.at.open.forget(name)
  }

  latest(find: (changes: RecentChanges) => number, commitWindowMs: number): number {
    const { pending, open, committed } = this.at
    return Math.max(find(pending), find(open), find(committed) - commitWindowMs)
  }

  clear(): void {
    for (const changes of Object.values(this.at)) changes.recordAll(-Infinity)
  }
}

export class MemoryBackend implements Backend {
  readonly storesValues = false
  private readonly tagChanges: ChangeTimes
  private readonly keyChanges = new Map<string, ChangeTimes>()
  private readonly ledgers = new Map<string, Ledger>()
  /** By `tick`. It keeps no names until it is first read. */
  private readonly tagHistory: RecentChanges
  private lastTick = -Infinity

  static newNamespace(): Namespace {
    return { members: new Set(), resources: new Map() }
  }

  constructor(
    private readonly host: BackendHost,
    private readonly namespace: Namespace,
  ) {
    this.tagChanges = new ChangeTimes(host.clock)
    this.tagHistory = new RecentChanges(host.clock)
    // A tag may be invalidated before any resource is declared, as `wrap` does that at its first call.
    if (host.commitWindowMs > 0) this.tagChanges.keepFor(host.commitWindowMs + USUAL_HOLD_MS)
    namespace.members.add(this)
  }

  openShelf(facts: ResourceFacts): Shelf {
    const { name, windowMs, holdMs } = facts
    const { resources } = this.namespace
    const shared = resources.get(name) ?? { fences: new KeyIndex(), hasDependants: false }
    const keyChanges = this.keyChanges.get(name) ?? new ChangeTimes(this.host.clock)
    resources.set(name, shared)
    this.keyChanges.set(name, keyChanges)
    keyChanges.keepFor(windowMs, windowMs - facts.commitWindowMs)
    // A value's tags are known only at the end of its load.
    if (windowMs > 0) this.tagChanges.keepFor(windowMs + holdMs)
    const announce = (notice: ResourceNotice, stage: Stage) =>
      this.announceWithDependants(notice, stage, this)
    const nextId = facts.follower ? () => this.tick() * 1000 : () => 0
    return new MemoryShelf(facts, shared, keyChanges, this.tagChanges, announce, nextId)
  }

  /** Each bundle of a program may have its own feed of one source, and they share the cache's copies. */
  openLedger(name: string): Ledger {
    const { ledgers } = this
    const ledger = ledgers.get(name) ?? new MemoryLedger(name, this.host.clock, (drops) => this.drop(drops))
    if (ledgers.size >= MAX_LEDGERS) ledgers.clear()
    ledgers.set(name, ledger)
    return ledger
  }

  invalidateTag(tag: string, stage: Stage): void {
    this.announce({ type: 'tag', tag }, stage, this)
  }

  readHistory(tags: readonly string[], lifeMs: number): History {
    const { tagHistory } = this
    if (lifeMs > tagHistory.keepMs) tagHistory.recordAll(tagHistory.latest)
    tagHistory.keepMs = lifeMs
    const now = this.tick()
    return {
      now,
      knownSince: now - lifeMs,
      invalidatedAt: tags.map((tag) => tagHistory.of(tag)),
      trust: undefined,
    }
  }

  close(): void {
    this.namespace.members.delete(this)
    this.tagHistory.recordAll(Infinity)
    for (const changes of [this.tagChanges, ...this.keyChanges.values()]) changes.clear()
  }

  /** The time, made to rise. */
  private tick(): number {
    this.lastTick = Math.max(this.host.clock.now(), this.lastTick + 0.001)
    return this.lastTick
  }

  /** Gives the id of the ledger's write. */
  private drop({ keys, tags }: Drops): number {
    for (const tag of tags) this.announce({ type: 'tag', tag }, 'committed', undefined)
    for (const { resource, keys: ofResource } of keys) {
      for (const key of ofResource)
        this.announceWithDependants({ type: 'key', resource, key }, 'committed', undefined)
    }
    return this.tick() * 1000
  }

  private recordTag(tag: string, stage: Stage): void {
    this.tagChanges.record(tag, stage)
    if (this.tagHistory.keepMs > 0) this.tagHistory.record(tag, this.tick())
    else this.tagHistory.recordAll(this.tick())
  }

  private announceWithDependants(
    notice: ResourceNotice,
    stage: Stage,
    except: MemoryBackend | undefined,
  ): void {
    this.announce(notice, stage, except)
    if (!this.namespace.resources.get(notice.resource)?.hasDependants) return
    const tag = notice.type === 'key' ? keyTag(notice.resource, notice.key) : clearTag(notice.resource)
    this.announce({ type: 'tag', tag }, 'committed', undefined)
  }

  private announce(notice: Notice, stage: Stage, except: MemoryBackend | undefined): void {
    for (const member of this.namespace.members) {
      if (notice.type === 'tag') member.recordTag(notice.tag, stage)
      else
        member.keyChanges.get(notice.resource)?.record(notice.type === 'key' ? notice.key : undefined, stage)
      if (member !== except) member.host.notify(notice)
    }
  }
}

class MemoryShelf implements Shelf {
  constructor(
    private readonly facts: ResourceFacts,
    private readonly shared: SharedResource,
    private readonly keyChanges: ChangeTimes,
    private readonly tagChanges: ChangeTimes,
    private readonly announce: (notice: ResourceNotice, stage: Stage) => void,
    private readonly nextId: () => number,
  ) {}

  peek(): Peek {
    return { kind: 'missing', id: 0 }
  }

  claim(key: TableKey): Claim {
    return this.shared.fences.get(key) ? { kind: 'fenced' } : this.leaseOn(key)
  }

  commit({ changedAt }: Lease, { tags }: Offer): Receipt {
    const tagsChangedAt = tags
      ? this.tagChanges.latest((changes) => changes.ofTags(tags), this.facts.commitWindowMs)
      : -Infinity
    return { trust: ALWAYS, changedAt: Math.max(changedAt, tagsChangedAt) }
  }

  abandon(): void {}

  set(key: TableKey): Verdict {
    this.change(key, 'committed')
    return this.shared.fences.get(key) ? 'void' : UNCHANGED
  }

  invalidate(key: TableKey): void {
    this.change(key, 'pending')
  }

  fence(key: TableKey, purpose: 'write' | 'writeThrough' | 'transaction'): Fence {
    const stage = purpose === 'transaction' ? 'committed' : 'pending'
    const isAlone = this.countWriter(key, 1, 'committed') === 1
    let isUp = true
    return {
      raised: purpose === 'writeThrough' && isAlone ? this.leaseOn(key) : undefined,
      lift: () => {
        this.countWriter(key, isUp ? -1 : 0, stage)
        isUp = false
      },
    }
  }

  clear(): void {
    this.announce({ type: 'clear', resource: this.facts.name }, 'pending')
  }

  expectDependants(): boolean {
    this.shared.hasDependants = true
    return true
  }

  private change(key: TableKey, stage: Stage): void {
    this.announce({ type: 'key', resource: this.facts.name, key }, stage)
  }

  private leaseOn(key: TableKey): Lease {
    const { commitWindowMs } = this.facts
    const changedAt = this.keyChanges.latest((changes) => changes.of(key), commitWindowMs)
    return {
      kind: 'lease',
      id: this.nextId(),
      changedAt,
      anyTagChangedAt: this.tagChanges.latest(latestOf, commitWindowMs),
    }
  }

  private countWriter(key: TableKey, step: number, stage: Stage): number {
    const { fences } = this.shared
    const writers = (fences.get(key) ?? 0) + step
    if (writers > 0) fences.set(key, writers)
    else fences.delete(key)
    this.change(key, stage)
    return writers
  }
}

const latestOf = ({ latest }: RecentChanges) => latest
