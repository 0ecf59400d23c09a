import { explain } from '../redis/faults.js'
import type { Census } from './census.js'
import { hasMoved, type Key, type Query, type Reply, type Server } from './server.js'
import type { Throttle } from './throttle.js'
import type { Watchlist } from './watch.js'

/** Sizes are asked for the first keys of each pattern, all keys of a small server, and then a few. */
const FIRST_OF_PATTERN = 10
const FIRST_OF_SERVER = 10_000
const THEN_ONE_IN = 100
const GONE = -2

export interface ScanContext {
  census: Census
  throttle: Throttle
  startedAt: number
  watchlist: Watchlist | undefined
  onProgress(): void
}

/** Counts every key of one server. */
export class Scan {
  keys = 0
  keysWithTtl = 0
  /** Keys whose TTL the server would not give, by cause. */
  denied = 0
  moved = 0
  isSizeRefused = false
  private toMeasure: Key[] = []
  private previousPage = new Set<string>()

  constructor(
    readonly server: Server,
    readonly context: ScanContext,
  ) {}

  async run(): Promise<void> {
    const { throttle, onProgress } = this.context
    const nextPage = async (cursor: string) =>
      this.readPage(await this.server.askOne(['scan', cursor, 'count', throttle.batch]))
    let page = await nextPage('0')
    for (;;) {
      await throttle.pass(Math.max(page.keys.length, throttle.batch))
      // The next page is asked for first, so that Redis finds it while we count this one.
      const [next] = await Promise.all([
        page.cursor === '0' ? undefined : nextPage(page.cursor),
        this.count(page.keys),
      ])
      onProgress()
      if (next === undefined) break
      page = next
    }
    await this.count([])
    if (this.denied > 0 && this.keys === 0) throw this.server.error('The ACL hides every TTL. Allow %R~*.')
  }

  private readPage([error, result]: Reply): { cursor: string; keys: Key[] } {
    if (error) throw this.refusal('SCAN', error)
    const [cursor, names] = result as [Buffer, Buffer[]]
    const page = new Set<string>()
    const keys: Key[] = []
    for (const name of names) {
      const text = name.toString()
      const isBinary = text.includes('\ufffd')
      const id = isBinary ? `\ufffd${name.toString('latin1')}` : text
      // When its table shrinks, SCAN steps back and repeats the keys that it has just given.
      if (!this.previousPage.has(id) && !page.has(id)) keys.push(isBinary ? Buffer.from(name) : text)
      page.add(id)
    }
    if (page.size > 0) this.previousPage = page
    return { cursor: cursor.toString(), keys }
  }

  private async count(keys: Key[]): Promise<void> {
    const { census, throttle, startedAt } = this.context
    const measured = this.toMeasure
    this.toMeasure = []
    const queries: Query[] = keys.map((key) => ['pttl', key])
    for (const key of measured) queries.push(['memory', 'usage', key])
    if (queries.length === 0) return
    const replies = await this.server.ask(queries)
    const elapsedMs = throttle.clock.now() - startedAt

    for (const [i, key] of keys.entries()) {
      const [error, ttlMs] = replies[i] as Reply
      if (error) this.countRefused(error)
      else if (ttlMs !== GONE) this.add(key, ttlMs as number, elapsedMs)
    }
    for (const [i, key] of measured.entries()) {
      const [error, bytes] = replies[keys.length + i] as Reply
      if (error && !hasMoved(error)) this.isSizeRefused = true
      if (typeof bytes !== 'number') continue
      const stats = census.statsFor(key.toString())
      stats.measured++
      stats.measuredBytes += bytes
    }
  }

  private add(key: Key, ttlMs: number, elapsedMs: number): void {
    const stats = this.context.census.add(key.toString(), ttlMs, elapsedMs)
    this.keys++
    const isFirst = stats.keys <= FIRST_OF_PATTERN
    if (!this.isSizeRefused && (isFirst || this.keys <= FIRST_OF_SERVER || this.keys % THEN_ONE_IN === 0)) {
      this.toMeasure.push(key)
    }
    if (ttlMs < 0) return
    this.keysWithTtl++
    // A key that is extended on each read has about the longest TTL of its pattern.
    this.context.watchlist?.offer(key, isFirst || ttlMs === stats.longestMs)
  }

  private countRefused(error: Error): void {
    if (hasMoved(error)) this.moved++
    else if (/^NOPERM (?!.*'pttl' command)/.test(error.message)) this.denied++
    else throw this.refusal('PTTL', error)
  }

  private refusal(command: string, error: Error) {
    return this.server.error(`${explain(error).text} An audit needs ${command}: allow +scan +pttl %R~*.`)
  }
}
