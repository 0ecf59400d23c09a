import { seededRandom, weightedChoice } from '../src/simulate/random.js'

/** Repeatable choices. */
export class Dice {
  private readonly random: () => number

  constructor(seed: number) {
    this.random = seededRandom(seed)
  }

  /** A whole number from `low` up to, but not including, `high`. */
  between(low: number, high: number): number {
    return low + Math.floor(this.random() * (high - low))
  }

  chance(probability: number): boolean {
    return this.random() < probability
  }

  pick<Item>(items: readonly Item[]): Item {
    return items[this.between(0, items.length)] as Item
  }

  /** Returns a function that draws an item, with a chance in proportion to its weight. */
  weighted<Item extends { weight: number }>(items: readonly Item[]): () => Item {
    const drawIndex = weightedChoice(
      items.map(({ weight }) => weight),
      this.random,
    )
    return () => items[drawIndex()] as Item
  }

  /** Returns a function that draws each item once, in a random order, and then starts again. */
  deck<Item>(items: readonly Item[]): () => Item {
    const left: Item[] = []
    return () => {
      if (left.length === 0) left.push(...items)
      return left.splice(this.between(0, left.length), 1)[0] as Item
    }
  }

  /** Dice whose draws do not depend on how often these are thrown later. */
  fork(): Dice {
    return new Dice(this.between(0, 2 ** 31))
  }
}
