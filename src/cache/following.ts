import type { Found, Page, Trust } from '../backends/backend.js'
import { ANY_TAG } from '../backends/tags.js'
import { KeyError } from '../errors.js'
import { type FeedStatus, type Follow, IDLE, type NoProofReason, worstOf } from '../follow/feed.js'
import type { Follower, Subscription } from '../follow/follower.js'
import { type Plan, planOf, planTag, rowTag } from '../follow/plan.js'
import type { TableKey } from '../memory/table.js'
import { describeKind } from '../options.js'
import { isStructured } from './keys.js'
import type { Meter } from './meter.js'
import type { Settings } from './settings/resource.js'
import { codeOf } from './singleton.js'
import type { Followed, Snapshot } from './snapshot.js'

/** One plan of a resource, and what its entries do with the proof. */
class Route implements Subscription {
  readonly plan: Plan
  readonly tag: string
  readonly lifeMs: number
  isAwake = false
  isDisproved = false
  readAt = 0
  private lastLoader: { readonly text: string; readonly proofId: string } | undefined = undefined

  constructor(
    readonly settings: Settings,
    readonly follower: Follower,
    /** Whether its keys are the column's values, where a `follows` says so. */
    readonly isByKey: boolean,
    readonly review: () => void,
  ) {
    const { name: resource, version, commitWindowMs, lagMs, follows } = settings
    const targets = follows.map((follow) => ({
      table: follow.table,
      column: follow.column,
      isKey: (isByKey && isAboutKey(follow)) || undefined,
    }))
    this.plan = planOf({ resource, version, commitWindowMs, lagMs, targets })
    this.tag = planTag(this.plan)
    this.lifeMs = settings.lifeMs + settings.holdMs
    follower.subscribe(this)
  }

  status(): FeedStatus {
    return this.follower.statusOf(this.plan)
  }

  /**
   * What another release's loader stored has a plain TTL here. The plan stays the same, so both share polls and drops.
   * A resource without a loader gives only the start, and so takes any loader's.
   */
  proofIdFor(arg: unknown): string {
    const { load, loadMany, loaderOf } = this.settings
    if (!load && !loadMany) return this.plan.id
    const loader = loaderOf?.(arg)
    const text = loader ? String(loader) : ''
    if (this.lastLoader?.text !== text) {
      const code = codeOf(loader ? [loader] : [load, loadMany])
      this.lastLoader = { text, proofId: this.plan.id + code.toString(36).padStart(7, '0') }
    }
    return this.lastLoader.proofId
  }

  prove(snapshot: Snapshot, followed: Followed, page: Page | undefined): void {
    const { provableTo } = followed
    const { follower, settings } = this
    if (this.isDisproved || provableTo < snapshot.since) return
    const provenAt = follower.provenAt(page, this.plan, followed)
    // Under a live feed the first expiry needs no levelling, and might come before the next proof.
    if (provenAt < snapshot.since - follower.overdueMs) return
    const ttlMs = 'ms' in settings.ttl ? settings.ttl.ms : settings.budgetMs
    snapshot.renew(Math.min(provenAt, provableTo), ttlMs)
  }
}

/** How one value follows its route. */
class FollowedValue implements Followed {
  leaseId = 0
  loadMs = 0

  constructor(
    private readonly route: Route,
    readonly provableTo: number,
    readonly proofId: string,
  ) {}

  catchUp(snapshot: Snapshot, trust: Trust): void {
    const { route } = this
    route.prove(snapshot, this, route.follower.pageFor(trust))
  }
}

const isAboutKey = ({ column, pick }: Follow<unknown, unknown>) => column !== undefined && pick === undefined

/** What a value must carry in order to follow the feed. */
export interface Label {
  readonly tags: readonly string[]
  /** False if the rows that it comes from are not known. */
  readonly isComplete: boolean
}

/** One resource's use of a feed. */
export class Following {
  private readonly usual: Route
  /** For the keys that the source would spell otherwise, such as `'042'`. Made when the first is read. */
  private misspelt: Route | undefined = undefined
  private lastReason: NoProofReason | undefined = undefined

  constructor(
    private readonly settings: Settings,
    private readonly follower: Follower,
    private readonly meter: Meter,
  ) {
    const isByKey = !settings.key && !settings.keyPart && settings.follows.some(isAboutKey)
    this.usual = new Route(settings, follower, isByKey, this.review)
  }

  /** How long after a commit its change has surely been applied, while the feed is well. */
  get settleMs(): number {
    return this.follower.overdueMs
  }

  /** Notes a hit. Gives false after a pause, when the read should wait for a poll. */
  noteHit(now: number): boolean {
    return this.follower.noteRead(this.usual, now)
  }

  /** Notes a read. After a pause, gives a promise of the next poll. */
  wake(key: TableKey, now: number): Promise<unknown> | undefined {
    const route = this.routeOf(key)
    const { follower, usual } = this
    if (follower.noteRead(route, now) && follower.noteRead(usual, now)) return undefined
    // Hits go by the usual route, whatever their key.
    return route === usual ? follower.wake(usual) : Promise.all([follower.wake(route), follower.wake(usual)])
  }

  /** Whether a value with these tags would be dropped by the feed. One from before `follows` would not. */
  reaches(tags: readonly string[]): boolean {
    const { usual, misspelt } = this
    return tags.includes(usual.tag) || tags[0] === ANY_TAG || (!!misspelt && tags.includes(misspelt.tag))
  }

  labelOf(arg: unknown, key: TableKey, value: unknown): Label {
    const route = this.routeOf(key)
    const tags = [route.tag]
    let isComplete = true
    for (const [i, follow] of this.settings.follows.entries()) {
      if (follow.column === undefined) continue
      const isByKey = route.isByKey && isAboutKey(follow)
      const picked = follow.pick ? follow.pick(arg, value) : this.loneValueIn(arg)
      for (const each of follow.pick && Array.isArray(picked) ? picked : [picked]) {
        const text = each === undefined || each === null ? undefined : this.textOf(each, follow)
        isComplete &&= text !== undefined && this.follower.canHold(route.plan, i, text)
        if (text !== undefined && !isByKey) tags.push(rowTag(follow, this.spell(text)))
      }
    }
    return { tags, isComplete }
  }

  /** Lets a proof move the snapshot's age on, as far as `provableTo`. */
  attach(
    snapshot: Snapshot,
    arg: unknown,
    key: TableKey,
    provableTo: number,
    route = this.routeOf(key),
  ): FollowedValue {
    const { budgetMs, graceMs } = this.settings
    const followed = new FollowedValue(route, provableTo, route.proofIdFor(arg))
    const lastUse = Math.min(provableTo + budgetMs, snapshot.boundUntil) + graceMs
    snapshot.usefulUntil = Math.max(snapshot.usefulUntil, Math.min(lastUse, snapshot.endsAt))
    snapshot.followed = followed
    return followed
  }

  /** For a value from the backend, which came with the page that speaks of it. */
  adopt(
    snapshot: Snapshot,
    arg: unknown,
    key: TableKey,
    { id, proof, page, since, inheritedMs }: Found,
  ): void {
    const { keepForMs, budgetMs } = this.settings
    const route = this.routeOf(key)
    const provableTo = proof?.proofId.startsWith(route.proofIdFor(arg)) ? proof.provableTo : -Infinity
    const followed = this.attach(
      snapshot,
      arg,
      key,
      Math.min(provableTo, since + inheritedMs + keepForMs - budgetMs),
      route,
    )
    followed.leaseId = id
    followed.loadMs = proof?.loadMs ?? 0
    route.prove(snapshot, followed, page)
  }

  /** Ends the use of the proof: here at once, and in the other processes with the next poll. */
  disprove(): void {
    for (const route of [this.usual, this.misspelt]) if (route) route.isDisproved = true
  }

  status(): FeedStatus {
    return worstOf([this.usual.status(), this.misspelt?.status() ?? IDLE])
  }

  private readonly review = (): void => {
    const { reason, message } = this.status()
    if (reason === 'idle' || reason === this.lastReason) return
    this.lastReason = reason
    this.meter.proofChanged(reason, message)
    if (reason !== 'uncovered' && reason !== 'feed-failed') return
    const warning = `${this.settings.owner} has a plain TTL for as long as its feed gives no proof. ${message}`
    // Once for each reason, or a passing outage would use up the warning of a trigger that is dropped later.
    this.meter.warn('NO_PROOF', warning, reason)
  }

  private routeOf(key: TableKey): Route {
    const { usual } = this
    if (!usual.isByKey || (!isStructured(key) && this.spell(String(key)) === String(key))) return usual
    this.misspelt ??= new Route(this.settings, this.follower, false, this.review)
    this.misspelt.isDisproved = usual.isDisproved
    return this.misspelt
  }

  private spell(text: string): string {
    return this.follower.feed.source.spell?.(text) ?? text
  }

  /** A memoized function's key is its list of arguments. */
  private loneValueIn(arg: unknown): unknown {
    const { keyPart } = this.settings
    const key = keyPart ? keyPart(arg) : arg
    return keyPart && Array.isArray(key) && key.length === 1 ? key[0] : key
  }

  private textOf(value: unknown, { table, column, pick }: Follow<unknown, unknown>): string {
    if (['string', 'number', 'bigint', 'boolean'].includes(typeof value)) return String(value)
    const rows = `feed.rows(${JSON.stringify(table)}, ${JSON.stringify(column)})`
    throw new KeyError(
      pick
        ? `${this.settings.owner}: the function of ${rows} must give a string or a number, or a list of them. Got ${describeKind(value)}.`
        : `${this.settings.owner}: the key is ${describeKind(value)}, which no column can equal. Give ${rows} a third argument that picks the column's value from the key.`,
    )
  }
}
