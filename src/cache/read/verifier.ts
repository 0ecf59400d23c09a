import { ignore } from '../../ignore.js'
import type { TableKey } from '../../memory/table.js'
import { type Clock, setTimer } from '../../time/clock.js'
import type { Following } from '../following.js'
import type { Meter } from '../meter.js'
import type { Settings } from '../settings/resource.js'
import type { Snapshots } from '../snapshots.js'
import type { Lookup } from './lookup.js'
import { Request } from './request.js'
import type { Source } from './source.js'

const MAX_RUNNING = 100
/** A writer that invalidates after its change has this long to do so. */
const STRONG_SETTLE_MS = 1000

/** Compares a share of one resource's hits with the source, in the background. */
export class Verifier {
  private hitsLeft = 0
  private running = 0
  private lastAt = -Infinity

  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly random: () => number,
    private readonly lookup: Lookup,
    private readonly source: Source,
    private readonly snapshots: Snapshots,
    private readonly following: Following | undefined,
    private readonly meter: Meter,
    private readonly checkOpen: () => void,
    private readonly inBackground: (work: Promise<unknown>) => void,
  ) {
    this.chooseNext()
  }

  hit(arg: unknown, key: TableKey, value: unknown): void {
    if (--this.hitsLeft > 0) return
    this.chooseNext()
    const now = this.clock.now()
    if (this.running >= MAX_RUNNING || now - this.lastAt < this.settings.verify.pauseMs) return
    this.lastAt = now
    this.running++
    // The reader gets its answer first. A load that fails here has no caller to fail.
    const checking = Promise.resolve().then(() => this.check(arg, key, value))
    this.inBackground(checking.catch(ignore).then(() => this.running--))
  }

  /** An uneven step, so that a program which reads its keys in turn has them all checked. */
  private chooseNext(): void {
    const meanHits = 1 / this.settings.verify.share
    this.hitsLeft += meanHits + (this.random() - 0.5) * (meanHits - 1)
  }

  private async check(arg: unknown, key: TableKey, value: unknown): Promise<void> {
    const { settings, following, meter } = this

    // 1. A hit that differs from the source was stale, which a bounded resource allows.
    const first = await this.load(arg, key)
    const isStale = !this.snapshots.isSame(value, first.value)
    meter.verified(isStale)
    if (!isStale || first.mayBeOld || !(following || settings.isStrong)) return

    // 2. It may have come just before an invalidation, or the load may have seen an open transaction. So load again.
    await this.settle()
    const second = await this.load(arg, key)

    // 3. Nothing explains a value that is older than that load, differs from it, and is still vouched for after it.
    await this.settle()
    const [cached] = (await this.lookup.cached(this.request(arg, key))) ?? []
    if (cached === undefined || cached.since + cached.inheritedMs >= second.startedAt) return
    if (!settings.isStrong && cached.since <= second.endedAt) return
    if (!this.snapshots.isSame(cached.value, second.value)) this.report(key)
  }

  private async load(arg: unknown, key: TableKey) {
    const request = this.request(arg, key)
    request.isAlone = true
    const load = this.source.loadAlone(request)
    const value = load.valueFor(request, await load.result)
    // What comes from another cached value may differ by as much as that one's own bound allows.
    const mayBeOld = load.provableTo < Infinity
    return { value, mayBeOld, startedAt: load.startedAt, endedAt: this.clock.now() }
  }

  private request(arg: unknown, key: TableKey): Request {
    return new Request(arg, key, this.settings.terms, this.clock.now(), this.clock)
  }

  private async settle(): Promise<void> {
    const ms = (this.following?.settleMs ?? STRONG_SETTLE_MS) + this.settings.lagMs
    await new Promise<void>((resolve) => setTimer(this.clock, resolve, ms))
    this.checkOpen()
  }

  private report(key: TableKey): void {
    const { following, meter, settings } = this
    following?.disprove()
    meter.mismatched(key)
    const cause = following
      ? 'though its feed saw no change, so it now has a plain TTL. Its loader reads something that `follows` does not name, such as another table, the clock, or a replica with more than `lag`.'
      : 'though it is strong. Something changes the source without `write`, or the loader gives another result each time.'
    meter.warn('MISMATCH', `${settings.owner} served a value that differs from the source, ${cause}`)
  }
}
