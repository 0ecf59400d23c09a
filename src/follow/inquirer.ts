import { FeedError } from '../errors.js'
import { serverPace, setTimer } from '../time/clock.js'
import { formatDuration } from '../time/duration.js'
import type { Feed, FeedChange, FeedReport, FeedTarget } from './feed.js'

/** How long a poll may take. It doubles after each that overran, so that a slow source still gets through. */
const LIMIT_MS = { first: 2000, longest: 32_000 }
/** Polls that overran may each hold one of the user's connections. */
const MAX_UNANSWERED = 3

type Question = Parameters<Feed['changesSince']>

/** Puts questions to a feed, within a time limit. */
export class Inquirer {
  limitMs = LIMIT_MS.first
  private unanswered = 0

  constructor(readonly feed: Feed) {}

  /** Rejects with a `FeedError`. */
  ask(...question: Question): Promise<FeedReport> {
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
      this.askWithoutLimit(question).then(resolve, reject).finally(timer.cancel)
    })
  }

  private async askWithoutLimit(question: Question) {
    const askedAt = serverPace.now()
    this.unanswered++
    try {
      const report = await this.feed.changesSince(...question)
      if (serverPace.now() - askedAt < LIMIT_MS.first / 2) this.limitMs = LIMIT_MS.first
      return checkReport(report)
    } catch (cause) {
      // An error for several addresses has only a code.
      const { message, code } = Object(cause)
      throw new FeedError(`The poll failed: ${message || code || cause}`, 'feed-failed', cause)
    } finally {
      this.unanswered--
    }
  }
}

const VALUE_TYPES = ['undefined', 'string', 'number', 'bigint', 'boolean']

const isTarget = (target: FeedTarget | undefined) =>
  typeof target?.table === 'string' && (target.column === undefined || typeof target.column === 'string')

const isChange = (change: FeedChange) =>
  isTarget(change) && (change.value === null || VALUE_TYPES.includes(typeof change.value))

/** A change or a gap of another shape would match no plan, and so pass for a proof that nothing changed. */
function checkReport(report: FeedReport): FeedReport {
  const { source, cursor, changes, gaps, rolledBackSince = 0 } = Object(report)
  if (typeof source !== 'string' || typeof cursor !== 'string' || !Array.isArray(changes))
    throw new Error('changesSince must give { source, cursor, changes }: two strings and an array.')
  if (!changes.every(isChange))
    throw new Error('Each change must be { table, column, value }, in strings. Leave out what is not known.')
  if (gaps && !(Array.isArray(gaps) && gaps.every(isTarget)))
    throw new Error('gaps must be an array of { table, column, reason, message }, in strings.')
  if (!Number.isFinite(rolledBackSince))
    throw new Error('rolledBackSince must be the askedAt of an earlier call.')
  return report
}
