import type { Backend } from '../backends/backend.js'
import type { RecentChanges } from '../memory/recent-changes.js'
import type { Events } from './events.js'
import { Expiry } from './expiry.js'
import { Copies } from './local/copies.js'
import { Meter } from './meter.js'
import { Answers } from './read/answers.js'
import { Committer } from './read/committer.js'
import { Lookup } from './read/lookup.js'
import { Reader } from './read/reader.js'
import { Source } from './read/source.js'
import { CachedResource } from './resource.js'
import type { CacheSettings } from './settings/cache.js'
import type { Settings } from './settings/resource.js'
import { Snapshots } from './snapshots.js'
import { Status } from './status.js'
import type { LoadWrapper } from './types.js'
import { Writer } from './write/writer.js'

/** What the resources of one cache have in common. */
interface Common {
  readonly backend: Backend
  readonly events: Events
  readonly tagChanges: RecentChanges
  readonly wrappers: ReadonlySet<LoadWrapper>
  inBackground(work: Promise<unknown>): void
  checkOpen(): void
}

/** Builds one resource, and gives each of its parts the others that it works with. */
export function assemble(settings: Settings, { clock, random, nearLagMs }: CacheSettings, common: Common) {
  const { backend, events, tagChanges, wrappers, inBackground, checkOpen } = common
  const { name, version, isStrong, lagMs, budgetMs, graceMs, loadTimeoutMs } = settings
  const { storesValues } = backend
  const lifeMs = budgetMs + graceMs
  // A load may wait for its turn for as long as it may run.
  const holdMs = 2 * loadTimeoutMs
  tagChanges.keepMs = Math.max(tagChanges.keepMs, lifeMs + holdMs)

  const meter = new Meter(name, events.emit)
  const foundBadEntry = meter.badEntry.bind(meter)
  const shelf = backend.openShelf({ name, version, isStrong, lifeMs, holdMs, windowMs: lagMs, foundBadEntry })
  const trustMs = storesValues ? (isStrong ? 0 : nearLagMs) : Infinity
  const copies = new Copies(settings, trustMs, clock, tagChanges, meter)
  const expiry = new Expiry(settings, clock, random)
  const snapshots = new Snapshots(settings, storesValues, expiry, meter)

  const lookup = new Lookup(settings, clock, storesValues ? shelf : undefined, copies, snapshots)
  const source = new Source(settings, clock, wrappers, meter)
  const committer = new Committer(settings, clock, shelf, copies, snapshots, meter)
  const answers = new Answers(settings, lookup, expiry, meter)
  const reader = new Reader(
    settings,
    clock,
    shelf,
    copies.watches,
    lookup,
    source,
    committer,
    answers,
    inBackground,
  )
  const writer = new Writer(settings, clock, shelf, copies, snapshots, expiry, meter)
  const status = new Status(settings, clock, copies, expiry, meter)
  return {
    copies,
    resource: new CachedResource(settings, clock, copies, reader, writer, status, meter, checkOpen),
  }
}
