import { hostname } from 'node:os'
import type { BackendHost } from '../backends/backend.js'
import type { Counts, Overview } from '../backends/overview.js'
import type { Observer } from '../backends/redis/partition.js'
import { ignore } from '../ignore.js'
import { inNoContext } from '../no-context.js'
import { escapeName } from '../redis/keys.js'
import type { RedisLink } from '../redis/link.js'
import { serverPace, setTimer, steadyNow, type Timer } from '../time/clock.js'
import {
  BOARD_FORMAT,
  boardKeys,
  MAX_POSTS,
  POST_SCRIPT,
  type Post,
  REPORT_EVERY_MS,
  REPORT_LIFE_MS,
  type Registration,
  type Report,
  type ResourceReport,
} from './boards.js'
import { KeyCheck } from './key-check.js'

/** A resource stays in the registry for this much longer than its values can, so a quiet night does not remove it. */
const REGISTRY_MARGIN_MS = 24 * 3600_000
/** The busiest are reported. */
const MAX_REPORTED_RESOURCES = 200
/** A new resource brings the next report forward, but no nearer to the last than this. */
const SHORTEST_PERIOD_MS = 1000

const workIn = ({ hits, misses, loads, loadErrors }: Counts) => hits + misses + loads + loadErrors

function difference(total: Counts, earlier: Counts | undefined): Counts {
  const recent = { ...total }
  for (const name of Object.keys(total) as (keyof Counts)[]) recent[name] -= earlier?.[name] ?? 0
  return recent
}

function registration({ name, terms }: Overview): Post {
  const text = JSON.stringify({ format: BOARD_FORMAT, ...terms } satisfies Registration)
  return [escapeName(name), terms.lifeMs + REGISTRY_MARGIN_MS, text]
}

/** Registers one cache's resources and posts its figures, from its first request until it falls idle. */
export class Reporter implements Observer {
  private readonly id = crypto.randomUUID()
  /** By resource, as of the last report. */
  private readonly reported = new Map<string, Counts | undefined>()
  private reportedAt: number | undefined = undefined
  private timer: Timer | undefined = undefined
  /** Whether the next request must plan a report. */
  private needsPlan = true
  private hasNews = false
  private isClosed = false
  private keyCheck: KeyCheck | undefined = undefined

  constructor(
    private readonly link: RedisLink,
    private readonly host: BackendHost,
  ) {}

  requested(): void {
    this.keyCheck?.runIfDue()
    if (!this.needsPlan) return
    this.needsPlan = false
    this.hasNews = true
    this.plan(this.reportedAt === undefined ? 0 : this.reportedAt + SHORTEST_PERIOD_MS - steadyNow())
  }

  declared(resource: string, isKeylessWorker: boolean): void {
    if (isKeylessWorker) {
      this.keyCheck ??= new KeyCheck(this.link, this.host)
      this.keyCheck.add(resource)
    }
    if (this.reported.has(resource)) return
    this.reported.set(resource, undefined)
    this.needsPlan = true
  }

  closed(): void {
    this.isClosed = true
    this.timer?.cancel()
    if (this.timer) this.report()
  }

  private plan(delayMs: number): void {
    if (this.isClosed) return
    const reportAndPlan = () => {
      this.timer = undefined
      if (this.report()) this.plan(REPORT_EVERY_MS)
      else this.needsPlan = true
    }
    this.timer?.cancel()
    // The timer would otherwise keep one request's async context alive, and pass it on for ever.
    this.timer = inNoContext(() => setTimer(serverPace, reportAndPlan, delayMs))
  }

  /** Returns whether there was anything to report. */
  private report(): boolean {
    const { link, host } = this
    const overviews = host.overviews()
    const resources = overviews.map((overview) => this.reportOn(overview))
    const isActive = this.hasNews || resources.some(({ recent }) => workIn(recent) > 0)
    const hashTag = link.partitions?.[0]
    this.hasNews = false
    if (!isActive || overviews.length === 0 || hashTag === undefined) return false

    const now = steadyNow()
    const report: Report = {
      format: BOARD_FORMAT,
      host: hostname(),
      pid: process.pid,
      periodMs: Math.round(Math.max(SHORTEST_PERIOD_MS, now - (this.reportedAt ?? now))),
      resources: resources
        .filter(({ total }) => workIn(total) > 0)
        .sort((a, b) => workIn(b.recent) - workIn(a.recent))
        .slice(0, MAX_REPORTED_RESOURCES),
    }
    this.reportedAt = now
    const { registry, reports } = boardKeys(link, host.namespace as string, hashTag)
    const posts: Post[][] = [
      overviews.slice(-MAX_POSTS).map(registration),
      [[this.id, REPORT_LIFE_MS, JSON.stringify(report)]],
    ]
    const args = posts.map((board) => JSON.stringify(board.flat()))
    link.runQuietly(POST_SCRIPT, [...registry, ...reports], args).catch(ignore)
    return true
  }

  private reportOn({ name, terms, counts, ...rest }: Overview): ResourceReport {
    const recent = difference(counts, this.reported.get(name))
    this.reported.set(name, counts)
    const report = { name, budgetMs: terms.budgetMs, total: counts, recent, ...rest }
    // An instance that stops has not lost its proof.
    return this.isClosed ? { ...report, proofAgeMs: undefined, noProofReason: undefined } : report
  }
}
