import { clearTag, keyTag } from '../../backends/tags.js'
import { OptionError } from '../../errors.js'
import type { TableKey } from '../../memory/table.js'
import { checkChoice, checkOptionNames } from '../../options.js'
import type { Clock } from '../../time/clock.js'
import { formatDuration, parseLifetime } from '../../time/duration.js'
import type { Following } from '../following.js'
import { keyOf } from '../keys.js'
import type { Copies, Copy } from '../local/copies.js'
import type { Meter } from '../meter.js'
import { type Scope, scopes } from '../scope.js'
import type { Settings } from '../settings/resource.js'
import type { Snapshot } from '../snapshot.js'
import type { Snapshots } from '../snapshots.js'
import type { Entry, ReadOptions } from '../types.js'
import { abortable, checkSignal } from './abort.js'
import type { Load } from './load.js'
import type { LoadBatch } from './load-batch.js'
import type { Lookup } from './lookup.js'
import type { Nesting } from './nesting.js'
import type { Reader } from './reader.js'
import { type AnswerSource, Request, type Terms } from './request.js'
import type { Verifier } from './verifier.js'

const READ_OPTION_NAMES = ['maxStaleness', 'signal', 'track'] satisfies (keyof ReadOptions)[]

/** A resource's ways to read. Each tries the synchronous hit, and hands all else to the reader. */
export class Reads {
  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly copies: Copies,
    private readonly snapshots: Snapshots,
    private readonly lookup: Lookup,
    private readonly reader: Reader,
    private readonly nesting: Nesting,
    private readonly following: Following | undefined,
    private readonly verifier: Verifier | undefined,
    private readonly meter: Meter,
    private readonly checkOpen: () => void,
  ) {}

  get(arg: unknown, options: ReadOptions | undefined): Promise<unknown> {
    const key = keyOf(this.settings, arg)
    const terms = this.termsOf(options)
    const copy = this.copies.table.row(key)
    const now = this.clock.now()
    const scope = scopes.current()
    if (copy !== undefined && scope === undefined && this.hits(copy, arg, terms, now, undefined)) {
      return Promise.resolve(this.valueOf(copy))
    }
    const request = this.request(arg, key, terms, now, scope)
    const batch = this.reader.batchFor(false, request.isAlone)
    return abortable(this.start(request, batch, scope, options, copy !== undefined), options?.signal)
  }

  async getEntry(arg: unknown, options: ReadOptions | undefined): Promise<Entry<unknown>> {
    const key = keyOf(this.settings, arg)
    const terms = this.termsOf(options)
    const copy = this.copies.table.row(key)
    const now = this.clock.now()
    const scope = scopes.current()
    if (copy !== undefined && scope === undefined && this.hits(copy, arg, terms, now, undefined)) {
      // A hit looks for a newer proof only when it needs one, and an entry should tell the newest.
      this.copies.extend(copy, now)
      return this.entry(this.valueOf(copy), copy.since, copy.snapshot, terms, 'memory', false, now)
    }
    const request = this.request(arg, key, terms, now, scope)
    const batch = this.reader.batchFor(false, request.isAlone)
    const value = await abortable(
      this.start(request, batch, scope, options, copy !== undefined),
      options?.signal,
    )
    // Only the commit tells whether the load fell in a commit window, which ends the value early.
    if (request.committed instanceof Promise) await request.committed
    const snapshot = request.snapshot as Snapshot
    return this.entry(
      value,
      snapshot.since,
      snapshot,
      terms,
      request.source,
      request.isStale,
      this.clock.now(),
    )
  }

  async getMany(
    args: readonly unknown[],
    keys: TableKey[],
    options: ReadOptions | undefined,
  ): Promise<unknown[]> {
    const terms = this.termsOf(options)
    const now = this.clock.now()
    const scope = scopes.current()
    const batch = this.reader.batchFor(true, !this.settings.isEnabled || scope?.transaction !== undefined)
    const values = new Array<unknown>(keys.length)
    const readings: Promise<unknown>[] = []
    const positions: number[] = []
    for (let i = 0; i < keys.length; i++) {
      const key = keys[i] as TableKey
      const copy = this.copies.table.row(key)
      if (copy !== undefined && scope === undefined && this.hits(copy, args[i], terms, now, batch)) {
        values[i] = this.valueOf(copy)
      } else {
        readings.push(
          this.start(
            this.request(args[i], key, terms, now, scope),
            batch,
            scope,
            options,
            copy !== undefined,
          ),
        )
        positions.push(i)
      }
    }
    if (readings.length === 0) return values
    const read = await abortable(Promise.all(readings), options?.signal)
    for (let i = 0; i < read.length; i++) values[positions[i] as number] = read[i]
    return values
  }

  /** It counts as neither a hit nor a miss, and inside a loader, as no dependency. */
  async peek(arg: unknown): Promise<Entry<unknown> | undefined> {
    const { settings, clock } = this
    const scope = scopes.current()
    const request = this.request(arg, keyOf(settings, arg), settings.terms, clock.now(), scope)
    const [snapshot, source] = (await this.lookup.cached(request)) ?? []
    if (snapshot === undefined || source === undefined) return undefined
    if (scope?.load) this.nesting.limitProof(scope.load, request, snapshot)
    const value = this.snapshots.handOut(snapshot.value, snapshot.needsHandOut)
    return this.entry(value, snapshot.since, snapshot, settings.terms, source, false, clock.now())
  }

  async refresh(arg: unknown): Promise<unknown> {
    const { settings } = this
    const scope = scopes.current()
    const request = this.request(arg, keyOf(settings, arg), settings.terms, this.clock.now(), scope)
    request.wantsNewLoad = true
    const value = await this.start(
      request,
      this.reader.batchFor(false, request.isAlone),
      scope,
      undefined,
      false,
    )
    await request.committed
    return value
  }

  /** `context.read`. After its loader has ended, it is an ordinary read. */
  within(load: Load, arg: unknown): Promise<unknown> {
    if (!load.isRunning) return this.get(arg, undefined)
    const { settings } = this
    const scope = {
      load,
      transaction: scopes.current()?.transaction ?? load.requests[0]?.transaction?.innermostOpen(),
    }
    const request = this.request(arg, keyOf(settings, arg), settings.terms, this.clock.now(), scope)
    const batch = this.reader.batchFor(false, request.isAlone)
    batch?.expect(request)
    return this.nesting.read(load, request, batch, 'tighter')
  }

  /** Whether the copy can be served with nothing more to decide. If so, the hit is counted. */
  private hits(copy: Copy, arg: unknown, terms: Terms, now: number, batch: LoadBatch | undefined): boolean {
    if (this.following?.noteHit(now) === false) return false
    if (now >= copy.freshUntil && !this.copies.extend(copy, now)) return false
    const ageMs = now - copy.since
    if (ageMs >= terms.budgetMs || !this.copies.use(copy, now)) return false
    const { key, snapshot } = copy
    if (this.settings.hasTagsByCall && !this.snapshots.hasOwnTags(arg, copy.value, snapshot?.tags))
      return false
    const wantsCheck = snapshot?.tracker?.hit(ageMs, now)
    this.meter.hit(key, 'memory', ageMs)
    this.verifier?.hit(arg, key, copy.value)
    if (snapshot && wantsCheck) this.reader.refresh(arg, key, snapshot, batch, now)
    return true
  }

  private valueOf({ value, snapshot }: Copy): unknown {
    return this.snapshots.handOut(value, snapshot?.needsHandOut ?? false)
  }

  private request(arg: unknown, key: TableKey, terms: Terms, now: number, scope: Scope | undefined): Request {
    this.checkOpen()
    const { name, isEnabled } = this.settings
    const request = new Request(arg, key, terms, now, this.clock)
    const transaction = scope?.transaction
    if (isEnabled && transaction === undefined) return request
    // What a transaction loads may never be committed, and what it has changed is not in any cache.
    request.transaction = transaction
    request.isAlone = true
    request.wantsNewLoad = !isEnabled || transaction?.affects([keyTag(name, key), clearTag(name)]) === true
    return request
  }

  private start(
    request: Request,
    batch: LoadBatch | undefined,
    scope: Scope | undefined,
    options: ReadOptions | undefined,
    mayHaveCopy: boolean,
  ): Promise<unknown> {
    batch?.expect(request)
    if (scope?.load === undefined) return this.reader.read(request, batch, mayHaveCopy)
    return this.nesting.read(scope.load, request, batch, options?.track === false ? 'none' : 'own')
  }

  private entry(
    value: unknown,
    since: number,
    snapshot: Snapshot | undefined,
    terms: Terms,
    source: AnswerSource,
    stale: boolean,
    now: number,
  ) {
    const ageMs = Math.max(0, now - since)
    const endsAt = snapshot ? Math.min(snapshot.boundUntil, snapshot.endsAt) : Infinity
    const remainingMs = stale ? 0 : Math.max(0, Math.min(terms.budgetMs - ageMs, endsAt - now))
    const entry: Entry<unknown> = { value, ageMs, remainingMs, source, stale }
    if (this.settings.isStrong) entry.strong = true
    return entry
  }

  private termsOf(options: ReadOptions | undefined): Terms {
    return options === undefined ? this.settings.terms : this.checkedTermsOf(options)
  }

  private checkedTermsOf(options: ReadOptions): Terms {
    const { owner, lagMs, budgetMs, terms, maxStalenessLabel } = this.settings
    checkOptionNames(owner, options, READ_OPTION_NAMES)
    checkSignal(owner, options.signal)
    if (options.track !== undefined) checkChoice(`${owner}: track`, options.track, [true, false])
    if (options.maxStaleness === undefined) return terms
    const askedMs = parseLifetime(maxStalenessLabel, options.maxStaleness) - lagMs
    if (askedMs <= 0) {
      throw new OptionError(
        `${owner}: this call's maxStaleness must be more than the lag of ${formatDuration(lagMs)}.`,
      )
    }
    return { budgetMs: Math.min(askedMs, budgetMs), graceMs: 0 }
  }
}
