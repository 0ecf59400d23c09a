import type { Drops, Ledger, Page } from '../backends/backend.js'
import { ignore } from '../ignore.js'
import { digest } from '../values/digest.js'
import { Changes } from './changes.js'
import type { Feed, FeedReport, FeedTarget } from './feed.js'
import { Inquirer } from './inquirer.js'
import { disproofOf, type Plan } from './plan.js'
import { Progress } from './progress.js'

const SHORTEST_TURN_MS = 300
const SHORTEST_KEEP_MS = 60_000
/** A plan is kept for this many times its entries' life, and asked for again when only one life is left. */
const PLAN_LIVES = 1.5
export const MAX_PLANS = 1000

/** A plan, and for how long it is needed. */
export interface Wanted {
  readonly plan: Plan
  readonly lifeMs: number
}

/** `'watch'` only learns the proof. `'poll'` polls unless another process does, and `'sync'` in any case. */
export type Mode = 'watch' | 'poll' | 'sync'

/** One process's part in following a feed. `round` has the whole sequence. */
export class Poller {
  /** Undefined until the feed has named its source. */
  ledger: Ledger | undefined = undefined
  /** As last read or written. */
  pages: Page[] = []
  /** Whether this process has the turn and wrote every page, so that it need not read them again. */
  hasTurn = false
  private readonly name = crypto.randomUUID().slice(-12)
  private readonly inquirer: Inquirer
  private readonly parsed = new Map<number, { id: number; progress: Progress }>()

  constructor(
    feed: Feed,
    private readonly everyMs: number,
    private readonly openLedger: (name: string) => Ledger,
  ) {
    this.inquirer = new Inquirer(feed)
  }

  progressOf(page: Page): Progress {
    const known = this.parsed.get(page.part)
    // An empty page has the id 0, and so has the first write on a manual clock that starts there.
    if (known?.id === page.id && page.id !== 0) return known.progress
    const progress = Progress.of(page)
    this.parsed.set(page.part, { id: page.id, progress })
    return progress
  }

  /**
   * Gives false if another process, or a change of source, came between. The turn only saves polls. What makes
   * two pollers safe is that a page is replaced only by whoever read it last.
   */
  async round(wanted: readonly Wanted[], mode: Mode, keepsTurn: boolean): Promise<boolean> {
    // 1. Find the ledger, and read it. That alone brings this process the proof.
    if (this.ledger === undefined && mode === 'watch') return true
    const ledger = this.ledger ?? this.open(await this.inquirer.ask(undefined, targetsOf(wanted), 0))
    const mustRead = !this.hasTurn
    this.hasTurn = false
    if (mustRead) this.pages = await ledger.read(mode === 'sync')
    if (mode === 'watch') return true

    // 2. Take the turn, unless another process has it and knows of all our plans.
    const lead = this.pages[0] as Page
    const now = ledger.timeIn(lead)
    const claim = this.progressOf(lead).copy()
    const holder = claim.pollsUntil > now ? claim.poller : undefined
    const hasNews = enrol(claim, wanted, now)
    const mustPoll = hasNews || mode === 'sync'
    if (holder !== undefined && holder !== this.name && !mustPoll) return true
    if (holder !== this.name || hasNews) {
      Object.assign(claim, { poller: this.name, pollsUntil: now + this.inquirer.limitMs })
      const claimed = await write(ledger, lead, claim)
      if (claimed === undefined) return !mustPoll
      this.pages = this.pages.with(0, claimed)
    }

    // 3. Poll. The proof will date from before the question, since a later commit may be missing from the answer.
    const { pages } = this
    const askedAt = pages.map((page) => ledger.timeIn(page))
    const plans = this.plansIn(pages, askedAt)
    const leadAskedAt = Math.floor(askedAt[0] as number)
    const answers = await this.askFromEachCursor(pages, targetsOf(plans), leadAskedAt).catch(
      async (error) => {
        // Another process may still be able to reach the source.
        await write(ledger, pages[0] as Page, Object.assign(claim, { pollsUntil: 0 })).catch(ignore)
        throw error
      },
    )
    const [first] = answers.values() as Iterable<Changes> as [Changes]
    const stranger = [...answers.values()].find(({ report }) => nameOf(report) !== ledger.name)
    if (stranger) {
      this.open(stranger.report)
      return false
    }

    // 4. In each part, drop what has changed, and only then store the new cursor and proof.
    const ids = new Set(plans.map(({ plan }) => plan.id))
    const apply = async (page: Page, i: number) => {
      const provenAt = askedAt[i] as number
      const before = this.progressOf(page)
      const changes = answers.get(before.cursor) ?? first
      const drops: Drops = { keys: [], tags: new Set() }
      const after = Object.assign(new Progress(), {
        cursor: first.report.cursor,
        provenAt,
        poller: this.name,
        doubts: before.doubtsAfter(provenAt - (plans[0]?.lifeMs ?? 0)),
      })
      const { rolledBackSince } = changes.report
      // Each part has its own clock, which may also have been stepped.
      if (rolledBackSince !== undefined)
        after.doubt(Math.min(provenAt - (leadAskedAt - rolledBackSince), before.provenAt))
      for (const { plan, lifeMs } of plans) {
        const standing = { ...before.standings.get(plan.id), plan, until: provenAt + lifeMs }
        after.standings.set(
          plan.id,
          changes.applyTo(standing, ids.has(disproofOf(plan).id), drops, mode === 'sync'),
        )
      }
      const dropped =
        drops.keys.length + drops.tags.size > 0 ? await write(ledger, page, before, drops) : page
      const tookMs = ledger.timeIn(page) - provenAt
      if (keepsTurn) after.pollsUntil = provenAt + Math.max(SHORTEST_TURN_MS, 3 * (this.everyMs + tookMs))
      const written = dropped && (await write(ledger, dropped, after))
      if (written) pages[i] = written
      return written !== undefined
    }
    const applying = pages.map(apply)
    await Promise.allSettled(applying)
    const isDone = (await Promise.all(applying)).every(Boolean)
    this.hasTurn = keepsTurn && isDone && pages.length === ledger.parts
    return isDone
  }

  private open(report: FeedReport): Ledger {
    this.pages = []
    this.parsed.clear()
    this.ledger = this.openLedger(nameOf(report))
    return this.ledger
  }

  /** The plans of the whole fleet, each with what is left of its time. */
  private plansIn(pages: readonly Page[], times: readonly number[]): Wanted[] {
    const byId = new Map<string, Wanted>()
    for (const [i, page] of pages.entries()) {
      for (const { plan, until } of this.progressOf(page).standings.values()) {
        const lifeMs = until - (times[i] as number)
        if (lifeMs > (byId.get(plan.id)?.lifeMs ?? 0)) byId.set(plan.id, { plan, lifeMs })
      }
    }
    return [...byId.values()].sort((a, b) => b.lifeMs - a.lifeMs).slice(0, MAX_PLANS)
  }

  /**
   * A part whose last write failed has another cursor. Its own poll comes later than the first, and so covers all
   * up to the first one's new cursor, which every part can then store.
   */
  private async askFromEachCursor(pages: readonly Page[], targets: readonly FeedTarget[], askedAt: number) {
    const { inquirer } = this
    const cursors = new Set(pages.flatMap((page) => this.progressOf(page).cursor ?? []))
    const answers = new Map<string | undefined, Changes>()
    for (const cursor of cursors.size > 0 ? cursors : [undefined]) {
      answers.set(cursor, new Changes(await inquirer.ask(cursor, targets, askedAt), inquirer.feed))
    }
    return answers
  }
}

const nameOf = ({ source }: FeedReport) => digest(source).slice(0, 16)

function write(ledger: Ledger, page: Page, progress: Progress, drops?: Drops): Promise<Page | undefined> {
  const untils = [...progress.standings.values()].map(({ until }) => until)
  return ledger.write(
    page,
    progress.toText(),
    Math.max(ledger.timeIn(page) + SHORTEST_KEEP_MS, ...untils),
    drops,
  )
}

/** Adds the plans that are missing or run out too soon. Gives whether there were any. */
function enrol({ standings }: Progress, wanted: readonly Wanted[], now: number): boolean {
  const due = wanted.filter(({ plan, lifeMs }) => (standings.get(plan.id)?.until ?? 0) < now + lifeMs)
  for (const { plan, lifeMs } of due) {
    standings.set(plan.id, { ...standings.get(plan.id), plan, until: now + lifeMs * PLAN_LIVES })
  }
  return due.length > 0
}

function targetsOf(plans: readonly Wanted[]): FeedTarget[] {
  const all = plans.flatMap(({ plan }) => plan.targets.map(({ table, column }) => ({ table, column })))
  return [...new Map(all.map((target) => [JSON.stringify(target), target])).values()]
}
