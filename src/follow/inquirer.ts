import { FeedError } from '../errors.js'
import { serverPace, setTimer } from '../time/clock.js'
import { formatDuration } from '../time/duration.js'
import type { Feed, FeedReport, FeedTarget } from './feed.js'

/** How long a poll may take. It doubles after each that overran, so that a slow source still gets through. */
const LIMIT_MS = { first: 2000, longest: 32_000 }
/** Polls that overran may each hold one of the user's connections. */
const MAX_UNANSWERED = 3

/** Puts questions to a feed, within a time limit. */
export class Inquirer {
  limitMs = LIMIT_MS.first
  private unanswered = 0

  constructor(readonly feed: Feed) {}

  /** Rejects with a `FeedError`. */
  ask(cursor: string | undefined, targets: readonly FeedTarget[]): Promise<FeedReport> {
    const { limitMs } = this
    const overdue = () =>
      new FeedError(`The feed did not answer within ${formatDuration(limitMs)}.`, 'stalled')
    if (this.unanswered >= MAX_UNANSWERED) return Promise.reject(overdue())
    return new Promise((resolve, reject) => {
      const giveUp = () => {
        this.limitMs = Math.min(2 * limitMs, LIMIT_MS.longest)
        reject(overdue())
      }
      const timer = setTimer(serverPace, giveUp, limitMs)
      this.askWithoutLimit(cursor, targets).then(resolve, reject).finally(timer.cancel)
    })
  }

  private async askWithoutLimit(cursor: string | undefined, targets: readonly FeedTarget[]) {
    const askedAt = serverPace.now()
    this.unanswered++
    try {
      const report = await this.feed.changesSince(cursor, targets)
      if (serverPace.now() - askedAt < LIMIT_MS.first / 2) this.limitMs = LIMIT_MS.first
      if (
        typeof report?.source === 'string' &&
        typeof report.cursor === 'string' &&
        Array.isArray(report.changes)
      )
        return report
      throw new Error('changesSince must give { source, cursor, changes }: two strings and an array.')
    } catch (cause) {
      // An error for several addresses has only a code.
      const { message, code } = Object(cause)
      throw new FeedError(`The poll failed: ${message || code || cause}`, 'feed-failed', cause)
    } finally {
      this.unanswered--
    }
  }
}
