import { processWide } from '../../process-wide.js'
import { steadyNow } from '../../time/clock.js'

const MAX_REMEMBERED = 2000

/** One run of a `"use cache"` function. Its times are by `steadyNow`. */
interface Fill {
  readonly startedAt: number
  readonly endedAt: number
  readonly tags: readonly string[]
}

/** Oldest first. Both handlers see them, since Next.js shares a running fill among all of a process's requests. */
const recentFills = () => processWide('nextFills', (): Fill[] => [])

export function noteFill(startedAt: number, tags: readonly string[]): void {
  const fills = recentFills()
  if (fills.push({ startedAt, endedAt: steadyNow(), tags }) > MAX_REMEMBERED) fills.shift()
}

/**
 * The race that this guards against: a fill reads a row, its tag is revalidated, and a page then begins to render
 * and joins that fill without asking any handler. So work is as old as each fill that it may have joined, which is
 * one that ended meanwhile and whose tags it has.
 */
export function startWithFills(startedAt: number, tags: readonly string[]): number {
  const fills = recentFills()
  let earliest = startedAt
  for (const fill of fills.slice(fills.findLastIndex(({ endedAt }) => endedAt < startedAt) + 1)) {
    if (fill.startedAt < earliest && fill.tags.every((tag) => tags.includes(tag))) earliest = fill.startedAt
  }
  return earliest
}
