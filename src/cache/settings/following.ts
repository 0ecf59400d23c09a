import { OptionError } from '../../errors.js'
import type { Follow } from '../../follow/feed.js'
import { describe } from '../../options.js'
import { formatDuration, parseLifetime } from '../../time/duration.js'

export const DEFAULT_KEEP_FOR_MS = 600_000
const MAX_FOLLOWS = 100
/** Enough to find a loader that reads more than it follows, at a cost that no source will notice. */
const DEFAULT_VERIFY = { share: 0.001, pauseMs: 1000 }

export type AnyFollow = Follow<unknown, unknown>

const NONE: readonly AnyFollow[] = []

export function parseVerify(label: string, value: unknown): number {
  const percent =
    typeof value === 'string' && /^\d*\.?\d+ ?%$/.test(value) ? Number.parseFloat(value) : Infinity
  if (percent <= 100) return percent / 100
  throw new OptionError(`${label} must be a share from '0%' to '100%', such as '1%', got ${describe(value)}.`)
}

export function checkFollows(owner: string, given: unknown): readonly AnyFollow[] {
  if (given === undefined) return NONE
  const follows: AnyFollow[] = Array.isArray(given) ? [...given] : [given]
  if (
    follows.length === 0 ||
    follows.length > MAX_FOLLOWS ||
    !follows.every((follow) => follow?.feed?.users)
  ) {
    throw new OptionError(
      `${owner}: follows must be feed.rows(table, column) or feed.table(table), or a list of 1 to ${MAX_FOLLOWS} of them. Got ${describe(given)}.`,
    )
  }
  if (follows.some(({ feed }) => feed !== follows[0]?.feed)) {
    throw new OptionError(
      `${owner}: all of follows must come from one feed. Make one for the database, and share it.`,
    )
  }
  return follows
}

/** The options `follows`, `keepFor` and `verify`. */
export function resolveFollowing(
  owner: string,
  options: { follows?: unknown; keepFor?: unknown; verify?: unknown; ttl?: unknown },
  budgetMs: number,
) {
  const { keepFor, verify, ttl } = options
  const follows = checkFollows(owner, options.follows)
  const isFollowing = follows.length > 0
  if (keepFor !== undefined && !isFollowing)
    throw new OptionError(`${owner}: keepFor is about follows, and there is none.`)
  if (isFollowing && Object(ttl).strategy) {
    throw new OptionError(
      `${owner}: a ttl strategy cannot go with follows, which knows when the data changes. Remove one.`,
    )
  }
  const usualMs = Math.max(budgetMs, isFollowing ? DEFAULT_KEEP_FOR_MS : 0)
  const keepForMs = keepFor === undefined ? usualMs : parseLifetime(`${owner}: keepFor`, keepFor)
  if (keepForMs < budgetMs) {
    throw new OptionError(
      `${owner}: keepFor is ${formatDuration(keepForMs)}, under the budget of ${formatDuration(budgetMs)}. Raise it, or lower maxStaleness.`,
    )
  }
  const share = verify === undefined ? 0 : parseVerify(`${owner}: verify`, verify)
  return {
    follows,
    keepForMs,
    verify: verify === undefined && isFollowing ? DEFAULT_VERIFY : { share, pauseMs: 0 },
  }
}
