import type { Soon } from '../../backends/backend.js'
import { ANY_TAG } from '../../backends/tags.js'

/** What a transaction keeps in place for one key or tag, and must invalidate again at its end. */
export interface Hold {
  /** Settles when the backend has confirmed its start. */
  readonly begun: Soon<unknown>
  end(): Soon<void>
}

/** Settles once all have, so that every failure is known by then. Undefined if there is nothing to wait for. */
export function allOf(steps: Soon<unknown>[]): Promise<unknown> | undefined {
  if (steps.length === 1) return steps[0] instanceof Promise ? steps[0] : undefined
  if (!steps.some((step) => step instanceof Promise)) return undefined
  return Promise.allSettled(steps).then(() => Promise.all(steps))
}

/** One call of `cache.transaction`. */
export class Transaction {
  private isOpen = true
  /** The tags that it has invalidated, and the tags that stand for its keys and resources. */
  private readonly names = new Set<string>()
  private readonly holdsByOwner = new Map<object, Map<string, Hold>>()
  private readonly handedUp: Transaction[] = []

  constructor(private readonly outer: Transaction | undefined) {}

  innermostOpen(): Transaction | undefined {
    return this.isOpen ? this : this.outer?.innermostOpen()
  }

  /** Begins a hold, unless `owner` has one by that name already. */
  hold(owner: object, name: string, begin: () => Hold): Hold {
    const holds = this.holdsByOwner.get(owner) ?? new Map<string, Hold>()
    const hold = holds.get(name) ?? begin()
    this.holdsByOwner.set(owner, holds.set(name, hold))
    this.names.add(name)
    return hold
  }

  /** Whether it may have changed a value with these tags. Others' copies of that would hide its own changes. */
  affects(tags: readonly string[]): boolean {
    const { names } = this
    const isAffected = names.size > 0 && tags.some((tag) => tag === ANY_TAG || names.has(tag))
    return isAffected || (this.outer?.affects(tags) ?? false)
  }

  /** Nothing is committed until the outermost ends, so one that is nested leaves its holds to that. */
  end(): Promise<unknown> | undefined {
    this.isOpen = false
    const outer = this.outer?.innermostOpen()
    if (outer === undefined) return allOf(this.holds().map((hold) => hold.end()))
    outer.handedUp.push(this)
    for (const name of this.names) outer.names.add(name)
    return undefined
  }

  private holds(): Hold[] {
    const own = [...this.holdsByOwner.values()].flatMap((holds) => [...holds.values()])
    return own.concat(this.handedUp.flatMap((inner) => inner.holds()))
  }
}
