// The memory backend holds no values, since each cache's local copies are the only ones. It keeps the fences and
// the times of recent changes, and tells the other caches of its namespace about each invalidation at once.
import { KeyIndex } from '../../memory/key-index.js'
import { RecentChanges } from '../../memory/recent-changes.js'
import type { TableKey } from '../../memory/table.js'
import type {
  Backend,
  BackendHost,
  Claim,
  Fence,
  Lease,
  Notice,
  Offer,
  Peek,
  Receipt,
  ResourceFacts,
  Shelf,
  Trust,
} from '../backend.js'

/** What the caches of one namespace share. */
interface Namespace {
  readonly members: Set<MemoryBackend>
  /** By resource: how many writes are running on each key. */
  readonly fences: Map<string, KeyIndex<number>>
}

interface MemoryLease extends Lease {
  readonly key: TableKey
}

const ALWAYS: Trust = { confirmedAt: Infinity, renew() {} }
const UNCHANGED: Receipt = { trust: ALWAYS, changedAt: -Infinity }

export class MemoryBackend implements Backend {
  readonly storesValues = false
  private readonly tagChanges: RecentChanges
  /** For the resources that have a window. */
  private readonly keyChanges = new Map<string, RecentChanges>()

  static newNamespace(): Namespace {
    return { members: new Set(), fences: new Map() }
  }

  constructor(
    private readonly host: BackendHost,
    private readonly namespace: Namespace,
  ) {
    this.tagChanges = new RecentChanges(host.clock)
    namespace.members.add(this)
  }

  openShelf({ name, windowMs, holdMs }: ResourceFacts): Shelf {
    const { tagChanges, namespace } = this
    const fences = namespace.fences.get(name) ?? new KeyIndex()
    namespace.fences.set(name, fences)
    const keyChanges = new RecentChanges(this.host.clock)
    if (windowMs > 0) {
      // A load that starts within the window may end much later, and must still find the change.
      keyChanges.keepMs = windowMs + holdMs
      tagChanges.keepMs = Math.max(tagChanges.keepMs, keyChanges.keepMs)
      this.keyChanges.set(name, keyChanges)
    }
    return new MemoryShelf(name, fences, keyChanges, tagChanges, (notice) => this.announce(notice))
  }

  invalidateTag(tag: string): void {
    this.announce({ type: 'tag', tag })
  }

  close(): void {
    this.namespace.members.delete(this)
    for (const changes of [this.tagChanges, ...this.keyChanges.values()]) changes.recordAll(-Infinity)
  }

  private announce(notice: Notice): void {
    for (const member of this.namespace.members) {
      member.record(notice)
      if (member !== this) member.host.notify(notice)
    }
  }

  private record(notice: Notice): void {
    if (this.keyChanges.size === 0) return
    const now = this.host.clock.now()
    if (notice.type === 'tag') this.tagChanges.record(notice.tag, now)
    else if (notice.type === 'key') this.keyChanges.get(notice.resource)?.record(notice.key, now)
    else this.keyChanges.get(notice.resource)?.recordAll(now)
  }
}

class MemoryShelf implements Shelf {
  constructor(
    private readonly resource: string,
    private readonly fences: KeyIndex<number>,
    private readonly keyChanges: RecentChanges,
    private readonly tagChanges: RecentChanges,
    private readonly announce: (notice: Notice) => void,
  ) {}

  peek(): Peek {
    return { kind: 'missing', id: 0 }
  }

  claim(key: TableKey): Claim {
    return this.fences.get(key) ? { kind: 'fenced' } : this.leaseOn(key)
  }

  commit({ key }: MemoryLease, { tags, windowMs }: Offer): Receipt {
    if (windowMs === 0) return UNCHANGED
    return { trust: ALWAYS, changedAt: Math.max(this.keyChanges.of(key), this.tagChanges.ofTags(tags)) }
  }

  abandon(): void {}

  set(key: TableKey): Receipt | 'void' {
    this.invalidate(key)
    return this.fences.get(key) ? 'void' : UNCHANGED
  }

  invalidate(key: TableKey): void {
    this.announce({ type: 'key', resource: this.resource, key })
  }

  fence(key: TableKey, wantsLease: boolean): Fence {
    const others = this.countWriter(key, 1) - 1
    let isUp = true
    return {
      raised: wantsLease && others === 0 ? this.leaseOn(key) : undefined,
      lift: () => {
        this.countWriter(key, isUp ? -1 : 0)
        isUp = false
      },
    }
  }

  clear(): void {
    this.announce({ type: 'clear', resource: this.resource })
  }

  private leaseOn(key: TableKey): MemoryLease {
    return { kind: 'lease', key }
  }

  private countWriter(key: TableKey, step: number): number {
    const writers = (this.fences.get(key) ?? 0) + step
    if (writers > 0) this.fences.set(key, writers)
    else this.fences.delete(key)
    this.invalidate(key)
    return writers
  }
}
