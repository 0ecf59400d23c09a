import type { PolicyResult } from './run.js'

type Point = Pick<PolicyResult, 'loads' | 'staleReads'>

/** Both axes span orders of magnitude, so the line between two points is drawn on logarithmic scales. */
function interpolate(points: [number, number][], x: number): number | undefined {
  const sorted = points.toSorted((a, b) => a[0] - b[0] || b[1] - a[1])
  const below = sorted.findLast(([pointX]) => pointX <= x)
  if (below?.[0] === x) return below[1]
  const above = sorted.find(([pointX]) => pointX > x)
  if (below === undefined || above === undefined) return undefined
  const { log1p, expm1 } = Math
  const along = (log1p(x) - log1p(below[0])) / (log1p(above[0]) - log1p(below[0]))
  return expm1(log1p(below[1]) + along * (log1p(above[1]) - log1p(below[1])))
}

/**
 * The loads that the best fixed TTL needs for no more than `staleReads`, read off the curve.
 * Undefined if even its shortest TTL is staler.
 */
export function fixedLoadsAt(curve: readonly Point[], staleReads: number): number | undefined {
  const longest = curve.at(-1)
  if (longest && staleReads >= (longest.staleReads ?? 0)) return longest.loads
  return interpolate(
    curve.map((point) => [point.staleReads ?? 0, point.loads]),
    staleReads,
  )
}
