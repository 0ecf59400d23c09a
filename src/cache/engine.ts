import type { Backend, BackendHost, Notice, Shelf } from '../backends/backend.js'
import type { DeclaredTerms } from '../backends/overview.js'
import { ClosedError } from '../errors.js'
import type { OpenFeed } from '../follow/feed.js'
import { Follower } from '../follow/follower.js'
import { ignore } from '../ignore.js'
import { warnOf } from '../listeners.js'
import { RecentChanges } from '../memory/recent-changes.js'
import { Events } from './events.js'
import { Expiry } from './expiry.js'
import { Following } from './following.js'
import { Copies } from './local/copies.js'
import { Meter } from './meter.js'
import { nextOrder } from './order.js'
import { overviewOf, widenTerms } from './overview.js'
import { Answers } from './read/answers.js'
import { Committer } from './read/committer.js'
import { Lookup } from './read/lookup.js'
import { Nesting } from './read/nesting.js'
import { Reader } from './read/reader.js'
import { Reads } from './read/reads.js'
import type { Request } from './read/request.js'
import { Source } from './read/source.js'
import { Verifier } from './read/verifier.js'
import { CachedResource } from './resource.js'
import type { CacheSettings } from './settings/cache.js'
import type { Settings } from './settings/resource.js'
import { Snapshots } from './snapshots.js'
import { Status } from './status.js'
import { TagHistories } from './tag-history.js'
import type { LoadWrapper } from './types.js'
import { OpenWindows } from './write/open-windows.js'
import { Tags } from './write/tags.js'
import { Writer } from './write/writer.js'

/** Of one name. Each save in development may make another, and the oldest then stop caching. */
const MAX_NAMESAKES = 8
/** The same goes for feeds, and the resources that follow the oldest then have a plain TTL. */
const MAX_FEEDS = 256

const HISTORY_CAPACITY = { maxEntries: 200_000, maxBytes: undefined }

const UNDECLARED = {
  version: '',
  isStrong: false,
  lifeMs: 0,
  holdMs: 0,
  windowMs: 0,
  commitWindowMs: 0,
  foundBadEntry: ignore,
}

/** What the declarations of one name have in common. */
interface Named {
  readonly meter: Meter
  /** Newest first, each with the settings of the declaration that made it. */
  readonly stores: { readonly settings: Settings; readonly copies: Copies }[]
  latest: CachedResource | undefined
  terms: DeclaredTerms | undefined
}

/** Whether two declarations keep their values in the same form. */
function mayShareCopies(a: Settings, b: Settings): boolean {
  const same = [
    'version',
    'freeze',
    'isStrong',
    'isEnabled',
    'nearLagMs',
    'maxEntries',
    'maxBytes',
    'codec',
  ] as const
  const [ours, theirs] = [a, b].map(({ classList }) =>
    classList.map((each) => ('class' in each ? each.class : each)),
  )
  return (
    same.every((name) => a[name] === b[name]) &&
    ours?.length === theirs?.length &&
    (ours ?? []).every((each, i) => each === theirs?.[i])
  )
}

/** One cache's state. It builds each resource, and gives each of its parts the others that it works with. */
export class Engine {
  readonly events = new Events()
  readonly wrappers = new Set<LoadWrapper>()
  readonly named = new Map<string, Named>()
  readonly tags: Tags
  private readonly windows: OpenWindows
  private readonly tagChanges: RecentChanges
  private readonly shelves = new Map<string, Shelf>()
  private readonly followers = new Map<OpenFeed, Follower>()
  private readonly backend: Backend
  private readonly host: BackendHost & { commitWindowMs: number }
  private usedHistories: TagHistories | undefined = undefined
  isClosed = false

  constructor(readonly settings: CacheSettings) {
    const { store, namespace, clock, afterFailover, nearLagMs, commitWindowMs } = settings
    this.tagChanges = new RecentChanges(clock)
    this.host = {
      namespace,
      clock,
      afterFailover,
      commitWindowMs,
      keepsCopies: nearLagMs > 0,
      overviews: () =>
        [...this.named].flatMap(([name, { terms, meter, latest }]) =>
          terms && latest ? [overviewOf(name, terms, meter, latest.stats())] : [],
        ),
      notify: (notice) => this.notify(notice),
      inBackground: this.inBackground,
      warn: (code, message, resource) => this.events.warn(code, message, resource),
      relay: (event) => this.events.relay(event),
    }
    this.backend = store.openBackend(this.host)
    this.windows = new OpenWindows(clock)
    this.windows.commitWindowMs = commitWindowMs || Infinity
    this.tags = new Tags(this.backend, this.tagChanges, this.windows)
  }

  declare(settings: Settings): CachedResource {
    const { backend, tagChanges, wrappers, inBackground, checkOpen } = this
    const { clock, random } = this.settings
    const { name, version, isStrong, lifeMs, holdMs, windowMs, commitWindowMs } = settings
    if (settings.load || settings.loadMany) tagChanges.keepMs = Math.max(tagChanges.keepMs, lifeMs + holdMs)
    this.host.commitWindowMs = Math.max(this.host.commitWindowMs, commitWindowMs)
    this.windows.commitWindowMs = Math.min(this.windows.commitWindowMs, commitWindowMs || Infinity)

    const named = this.named.get(name) ?? {
      meter: new Meter(name, this.events),
      stores: [],
      latest: undefined,
      terms: undefined,
    }
    named.terms = widenTerms(named.terms, settings)
    const { meter } = named
    const copies = this.copiesFor(settings, named)
    const foundBadEntry = meter.badEntry.bind(meter)
    const follower = this.followerFor(settings)
    const following = follower && new Following(settings, follower, meter)
    const shelf = backend.openShelf({
      name,
      version,
      isStrong,
      isKeylessWorker: !(settings.load || settings.loadMany || settings.key),
      lifeMs,
      holdMs,
      windowMs,
      commitWindowMs,
      follower,
      foundBadEntry,
    })
    this.shelves.set(name, shelf)
    const expiry = new Expiry(settings, clock, random)
    const snapshots = new Snapshots(settings, backend.storesValues, expiry, following, meter)

    const lookup = new Lookup(
      settings,
      clock,
      backend.storesValues ? shelf : undefined,
      copies,
      snapshots,
      following,
    )
    const source = new Source(settings, clock, wrappers, meter, ({ kind, requests }) =>
      kind === 'one' ? lookup.previous(requests[0] as Request) : undefined,
    )
    const verifier =
      settings.verify.share > 0
        ? new Verifier(
            settings,
            clock,
            random,
            lookup,
            source,
            snapshots,
            following,
            meter,
            checkOpen,
            inBackground,
          )
        : undefined
    const committer = new Committer(settings, clock, shelf, copies, snapshots, meter)
    const answers = new Answers(settings, lookup, snapshots, expiry, meter)
    const reader = new Reader(
      settings,
      clock,
      shelf,
      copies.watches,
      lookup,
      source,
      committer,
      answers,
      verifier,
      inBackground,
    )
    const nesting = new Nesting(settings, clock, this.shelfOf, reader, meter)
    const reads = new Reads(
      settings,
      clock,
      copies,
      snapshots,
      lookup,
      reader,
      nesting,
      following,
      verifier,
      meter,
      checkOpen,
    )
    const writer = new Writer(settings, clock, shelf, copies, snapshots, expiry, this.windows, meter)
    const status = new Status(settings, clock, copies, expiry, following, meter)
    named.latest = new CachedResource(settings, reads, writer, status, checkOpen)
    this.named.set(name, named)
    return named.latest
  }

  get histories(): TagHistories {
    if (this.usedHistories) return this.usedHistories
    const { clock, nearLagMs } = this.settings
    const meter = new Meter('(history)', this.events)
    const copies = new Copies(HISTORY_CAPACITY, nearLagMs, clock, this.tagChanges, meter)
    this.usedHistories = new TagHistories(this.backend, clock, copies, this.tagChanges)
    return this.usedHistories
  }

  readonly checkOpen = (): void => {
    if (this.isClosed) throw new ClosedError('The cache is closed.')
  }

  async close(): Promise<void> {
    this.isClosed = this.windows.isClosed = true
    for (const { stores } of this.named.values()) for (const { copies } of stores) copies.close()
    this.usedHistories?.close()
    this.tagChanges.recordAll(nextOrder())
    await Promise.all([
      ...[...this.followers.values()].map((follower) => follower.close()),
      this.backend.close(),
    ])
  }

  /** A stored value may be built from a resource that only other processes declare. */
  private readonly shelfOf = (name: string): Shelf => {
    const shelf = this.shelves.get(name) ?? this.backend.openShelf({ ...UNDECLARED, name })
    this.shelves.set(name, shelf)
    return shelf
  }

  private followerFor({ follows: [follow], isEnabled }: Settings): Follower | undefined {
    if (follow === undefined || !isEnabled) return undefined
    const { feed } = follow
    const follower =
      this.followers.get(feed) ?? new Follower(feed, this.backend, this.settings.clock, this.inBackground)
    this.followers.set(feed, follower)
    const [oldest] = this.followers.values()
    if (oldest && this.followers.size > MAX_FEEDS) {
      this.followers.delete(oldest.feed)
      void oldest.close()
    }
    return follower
  }

  private copiesFor(settings: Settings, { stores, meter }: Named): Copies {
    const known = stores.find((store) => mayShareCopies(store.settings, settings))
    if (known) return known.copies
    const sharedMs = settings.isStrong ? 0 : settings.nearLagMs
    const trustMs = !settings.isEnabled ? 0 : this.backend.storesValues ? sharedMs : Infinity
    const copies = new Copies(settings, trustMs, this.settings.clock, this.tagChanges, meter)
    copies.namesakes = stores[0]?.copies.namesakes ?? []
    stores.unshift({ settings, copies })
    for (const oldest of stores.splice(MAX_NAMESAKES)) oldest.copies.close()
    copies.namesakes.splice(0, Infinity, ...stores.map((store) => store.copies))
    return copies
  }

  private notify(notice: Notice): void {
    if (notice.type === 'tag') {
      this.tagChanges.record(notice.tag, nextOrder())
      return
    }
    const copies = this.named.get(notice.resource)?.stores[0]?.copies
    if (notice.type === 'key') copies?.forget(notice.key)
    else copies?.forgetAll()
  }

  private readonly inBackground = (work: Promise<unknown>, onRefusal = warnOf): void => {
    try {
      this.settings.waitUntil?.(work)
    } catch (error) {
      // Some hosts throw when called outside a request. The work goes on all the same.
      onRefusal(error)
    }
  }
}
