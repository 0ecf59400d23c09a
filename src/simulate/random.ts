/** A repeatable stand-in for `Math.random`: a counter, scrambled. */
export function seededRandom(seed: number): () => number {
  let counter = Math.imul(seed, 0x632b_e5ab)
  return () => {
    counter = (counter + 0x9e37_79b9) | 0
    let bits = Math.imul(counter ^ (counter >>> 16), 0x21f0_aaad)
    bits = Math.imul(bits ^ (bits >>> 15), 0x735a_2d97)
    return ((bits ^ (bits >>> 15)) >>> 0) / 2 ** 32
  }
}

/** The wait for the next event of a Poisson process. */
export function exponential(mean: number, random: () => number): number {
  return -mean * Math.log(1 - random())
}

/** Returns a function that draws an index, with a chance in proportion to its weight. */
export function weightedChoice(weights: readonly number[], random: () => number): () => number {
  let total = 0
  const upperBounds = Float64Array.from(weights, (weight) => {
    total += weight
    return total
  })
  return () => {
    const point = random() * total
    let low = 0
    let high = upperBounds.length - 1
    while (low < high) {
      const middle = (low + high) >> 1
      if ((upperBounds[middle] as number) > point) high = middle
      else low = middle + 1
    }
    return low
  }
}
