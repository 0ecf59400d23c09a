// The contract between the cache's engine and a store. docs/contributing.md explains the protocol.
import type { TableKey } from '../memory/table.js'
import type { StoreEvent } from '../redis/events.js'
import type { Clock } from '../time/clock.js'
import type { Overview } from './overview.js'

/** A backend in this process answers at once, so that a miss pays for no extra turns. Promises must be native. */
export type Soon<Result> = Result | Promise<Result>

/** Anything that `createCache` takes as its `store`. */
export interface CacheStore {
  /** Opens one cache's backend. */
  openBackend(host: BackendHost): Backend
}

/** The cache that a backend serves. All times in this contract are on its clock. */
export interface BackendHost {
  readonly namespace: string | undefined
  readonly clock: Clock
  /** Whether bounded entries outlive a restart or failover of the store. */
  readonly afterFailover: 'drop' | 'keep'
  /** The longest commit window of its resources. */
  readonly commitWindowMs: number
  /** Whether the cache keeps local copies, and so needs to hear of other caches' invalidations. */
  readonly keepsCopies: boolean
  /** Set by a command, which leaves it to the application to notice a restart or failover, and to act on that. */
  readonly isVisitor?: boolean
  /** For the fleet's reports. Each call starts a new period for `oldestAgeMs`. */
  overviews(): Overview[]
  /** Takes in an invalidation that another cache made. A cache is not told of its own. */
  notify(notice: Notice): void
  /** Reports something that needs the user's attention, once for each code. */
  warn(code: WarningCode, message: string, resource?: string): void
  /** Passes on an event of the store's. Returns whether anybody was listening. */
  relay(event: StoreEvent): boolean
  /** Keeps a serverless host awake until the work has settled. */
  inBackground(work: Promise<unknown>): void
}

/** What a backend may have to warn of. */
export type WarningCode = 'HIDDEN_SERVER' | 'STORE_FULL' | 'MISSING_KEY'

/** An invalidation, as other caches hear of it. */
export type Notice =
  | { readonly type: 'key'; readonly resource: string; readonly key: TableKey }
  | { readonly type: 'clear'; readonly resource: string }
  | { readonly type: 'tag'; readonly tag: string }

/**
 * How far the change behind an invalidation has come. One that is `'pending'` may be committed within the commit
 * window. So may one that is `'open'`, in a transaction that will invalidate again once it is `'committed'`.
 */
export type Stage = 'pending' | 'open' | 'committed'

/** One cache's view of a store. An invalidation that cannot be confirmed rejects, and the backend retries it. */
export interface Backend {
  /** If false, the local copies are the only ones, and the backend is offered no text. */
  readonly storesValues: boolean
  openShelf(resource: ResourceFacts): Shelf
  invalidateTag(tag: string, stage: Stage): Soon<void>
  /** For `follows`. Caches of one namespace that give the same name may share it. */
  openLedger?(name: string): Ledger
  /** For `storeTime`, which gives no tags, and `tagHistory`. It should reach `lifeMs` back from then on. */
  readHistory?(tags: readonly string[], lifeMs: number): Soon<History>
  /** Waits a short while for what is under way, writes included. Fences are not renewed after that. */
  close(): Soon<void>
}

/** When some tags were last invalidated. These times are the store's own, in milliseconds, and no two steps share one. */
export interface History {
  readonly now: number
  /** Invalidations before this may have been lost. */
  readonly knownSince: number
  /** For each tag: no earlier than its last invalidation, or -Infinity. */
  readonly invalidatedAt: readonly number[]
  /** Undefined if no local copy may be kept. */
  readonly trust: Trust | undefined
}

/** What a backend needs to know about a resource. */
export interface ResourceFacts {
  readonly name: string
  /** Versions keep separate values and leases, and share invalidations and fences. */
  readonly version: string
  readonly isStrong: boolean
  /** Set if it has neither a loader nor a `key`, so that it relies on its readers to have no `key` either. */
  readonly isKeylessWorker?: boolean
  /** The longest that a value is of use, from the start of its load. */
  readonly lifeMs: number
  /** The longest that a lease is held. */
  readonly holdMs: number
  /** How long after a change `changedAt` must still tell of it, whichever cache made the change. */
  readonly windowMs: number
  /** The part of that window which a committed change is spared: it counts as having come this much earlier. */
  readonly commitWindowMs: number
  /** For a resource that follows a feed: the ledger whose page should come with each value that is found. */
  readonly follower?: { readonly ledgerName: string | undefined } | undefined
  /** Reports that the store held something corrupt or foreign for the key. */
  foundBadEntry(key: TableKey): void
}

/** One resource's place in a backend. `peek`, `claim` and `commit` never reject. */
export interface Shelf {
  /** What is stored for the key, as of some time after the call. */
  peek(key: TableKey): Soon<Peek>
  /** Asks for the right to load. Values and leases up to these ids are of no use to the caller. */
  claim(key: TableKey, refusedValue: number, refusedLease: number): Soon<Claim>
  /**
   * Ends a lease, and stores the offer if no invalidation has come since the lease was granted. If one has,
   * this answers `'void'`, or the host has had its notice by then.
   */
  commit(lease: Lease, offer: Offer): Soon<Verdict>
  /** Ends a lease without a value. If the next load may well end alike, each cache that waits gets its own lease. */
  abandon(lease: Lease, mayRecur: boolean): Soon<void>
  /** Invalidates the key and, unless it is fenced, stores the offer, which is committed. */
  set(key: TableKey, offer: Offer): Soon<Verdict>
  /** Drops the key's values and voids its leases. */
  invalidate(key: TableKey): Soon<void>
  /** Invalidates the key, and has it grant no lease until the fence is lifted. */
  fence(key: TableKey, purpose: 'write' | 'writeThrough' | 'transaction'): Fence
  clear(): Soon<void>
  /**
   * Says that values will be built from this resource's. Once this gives true, and for `lifeMs`, any cache's
   * invalidation here also invalidates its `keyTag` or `clearTag`, and tells even its own host of that.
   */
  expectDependants(lifeMs: number): Soon<boolean>
}

/** How far this process is known to have heard of every invalidation. The backend keeps it up to date. */
export interface Trust {
  /** All invalidations before this time have been passed to `notify`. -Infinity once that cannot be known. */
  readonly confirmedAt: number
  /** Asks the backend to move `confirmedAt` on, in the background, if it has not tried within `pauseMs`. */
  renew(pauseMs: number): void
}

/** The backend's word on a value. */
export interface Receipt {
  /** Undefined if no local copy may be kept. */
  readonly trust: Trust | undefined
  /** When the key, its resource or one of its tags was last invalidated, where that is within a window. */
  readonly changedAt: number
}

/** `'void'` means that the value must not be kept. */
export type Verdict = Receipt | 'void' | 'unavailable'

/** A value as the backend stores it. */
export interface Offer {
  /** Undefined where the backend is only to check the lease. */
  readonly text: string | undefined
  /** When its load started, less any age that it had by then. */
  readonly since: number
  readonly inheritedMs: number
  readonly expiresAt: number
  /** These two are Infinity unless they came from a `ttl` function or an inner value. */
  readonly boundUntil: number
  readonly endsAt: number
  /** It may be stored until then, though it has expired. */
  readonly usefulUntil: number
  readonly leadMs: number
  readonly windowMs: number
  readonly isStale: boolean
  readonly tags: readonly string[] | undefined
  /** What the TTL strategy leaves for other processes. */
  readonly note: string
  /** The plan and loader under which a feed may prove it unchanged, up to what time, and the most that its load took. */
  readonly proof?:
    | { readonly proofId: string; readonly provableTo: number; readonly loadMs: number }
    | undefined
}

/** A value that has not been invalidated. It may have expired. Reads that share one also share `decoded`. */
export interface Found extends Omit<Offer, 'usefulUntil'>, Receipt {
  readonly kind: 'found'
  /** That of the lease that it was loaded under. */
  readonly id: number
  readonly text: string
  decoded: unknown
  /** The ledger's page, as it was at a moment when the value was stored. */
  readonly page?: Page | undefined
}

/** What a backend holds for a key. */
export type Peek =
  | Found
  /** `id` names what is stored and is of no use, or is 0. */
  | { readonly kind: 'missing'; readonly id: number }
  | { readonly kind: 'unavailable' }

/** The right to store one value. A backend may give its leases more fields. */
export interface Lease {
  readonly kind: 'lease'
  /** For a resource that follows a feed: comparable with the ids of a ledger's pages. */
  readonly id: number
  /** When the key or its resource was last invalidated, where that is within a window. */
  readonly changedAt: number
  /** The same for any tag at all, since the value's own are not known yet. */
  readonly anyTagChangedAt: number
}

/** Another cache is loading the key. */
export interface Busy {
  readonly kind: 'busy'
  /** Later leases have higher ids. */
  readonly id: number
  readonly since: number
  /** Whether the load before this one failed. */
  readonly followsFailure: boolean
  /** Resolves when it is time to ask again. `waitedMs` is how long the caller has waited so far. */
  wait(waitedMs: number): Promise<void>
}

/** The answer to a request for a lease. */
export type Claim =
  | Lease
  | Busy
  /** A value is stored that the caller has not refused. */
  | { readonly kind: 'stored' }
  | { readonly kind: 'fenced' }
  | { readonly kind: 'unavailable' }

/** One write's hold on one key. */
export interface Fence {
  /** Gives a lease, if it is for `writeThrough` and no other write is running. Rejects if the fence is not confirmed. */
  readonly raised: Soon<Lease | undefined>
  /**
   * Ends the write. The key then has no value from before this call, and no lease but the fence's own.
   * A transaction's change is committed by then.
   * It may be called again, and then invalidates the key.
   */
  lift(): Soon<void>
}

/** What a ledger holds in one part of the backend. */
export interface Page {
  readonly part: number
  /** The backend's time of the write, in microseconds, made to rise. It is 0 if nothing is stored. */
  readonly id: number
  readonly text: string
  /** What is added to a time of the backend's for one on the cache's clock. It errs toward earlier. */
  readonly toLocal: number
}

/** Keys of one version of a resource, whose changes are committed. */
export interface KeyDrops extends Pick<ResourceFacts, 'version' | 'commitWindowMs'> {
  readonly resource: string
  readonly lagMs: number
  readonly keys: readonly TableKey[]
}

/** What a feed's changes invalidate. */
export interface Drops {
  readonly keys: KeyDrops[]
  readonly tags: Set<string>
}

/** Where a feed's progress is kept: a page in each part of the backend, which is lost with that part's invalidations. */
export interface Ledger {
  readonly name: string
  /** Known after the first `read`. */
  readonly parts: number
  /** The pages that can be reached. Rejects if there is none, or with `needsAll`, if one is missing. */
  read(needsAll: boolean): Promise<Page[]>
  /** The backend's time in the page's part is at least this, in milliseconds. */
  timeIn(page: Page): number
  /**
   * Makes the drops in the page's part, tells every host of them, its own too, and replaces the page until that
   * time of the backend's. Gives undefined if the stored page was no longer this one.
   */
  write(page: Page, text: string, until: number, drops?: Drops): Promise<Page | undefined>
  /** The last page that was read or written, among those whose earlier invalidations have reached these copies. */
  heardBy(trust: Trust): Page | undefined
}
