const TOLERANCE = 0.1

function median(numbers: number[]): number {
  return numbers.toSorted((a, b) => a - b)[numbers.length >> 1] ?? Number.NaN
}

/**
 * Compares the medians of the second and the last quarter of a series; the first is for warming up. It is
 * flat if it rose by no more than a tenth, plus `noise`.
 */
export function judgeGrowth(samples: number[], noise: number) {
  const quarter = Math.floor(samples.length / 4)
  const early = median(samples.slice(quarter, 2 * quarter))
  const late = median(samples.slice(samples.length - quarter))
  return { early, late, isFlat: late <= early * (1 + TOLERANCE) + noise }
}
