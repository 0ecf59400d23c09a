import { atEndOfTurn } from '../time/clock.js'
import { partitionOf } from './keys.js'
import type { RedisLink } from './link.js'

/**
 * Some state for each partition of a link, made once the server has said what it is. Calls of the form
 * `partitioned.of(key) ?? (await partitioned.waitFor(key))` go on in the order in which they were made.
 */
export class Partitioned<State> {
  private states: readonly State[] | undefined = undefined
  private hasWaiters = false

  constructor(
    private readonly link: RedisLink,
    private readonly create: (tag: string, index: number) => State,
  ) {}

  /** Undefined while the layout is unknown, or earlier calls that waited for it have yet to go on. */
  get known(): readonly State[] | undefined {
    if (this.hasWaiters) return undefined
    this.states ??= this.link.partitions?.map(this.create)
    return this.states
  }

  of(key: string): State | undefined {
    const states = this.known
    return states?.[partitionOf(key, states.length)]
  }

  async waitFor(key: string): Promise<State> {
    const states = await this.all()
    return states[partitionOf(key, states.length)] as State
  }

  /** Rejects with a `StoreError` if Redis is away and the layout is still unknown. */
  async all(): Promise<readonly State[]> {
    const { known } = this
    if (known !== undefined) return known
    this.hasWaiters = true
    const tags = await this.link.ready()
    atEndOfTurn(this.onWaitersGone)
    this.states ??= tags.map(this.create)
    return this.states
  }

  private readonly onWaitersGone = () => {
    this.hasWaiters = false
  }
}
