import type { Fence, Shelf, Soon } from '../../backends/backend.js'
import { ignore } from '../../ignore.js'
import type { TableKey } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import { Awaited, DeadlineQueue } from '../../time/deadline-queue.js'
import type { Meter } from '../meter.js'

/** A write or a transaction that never settles must not keep its keys uncached for good. */
export const LONGEST_FENCE_MS = 600_000

class LimitedFence extends Awaited implements Fence {
  readonly raised: Fence['raised']

  constructor(
    private readonly key: TableKey,
    private readonly fence: Fence,
    private readonly deadlines: DeadlineQueue,
    private readonly onExpiry: (key: TableKey, fence: Fence) => void,
  ) {
    super()
    this.raised = fence.raised
    // Whoever needs the fence awaits it. For the others, the lift reports a backend that is away.
    if (fence.raised instanceof Promise) fence.raised.catch(ignore)
  }

  lift(): Soon<void> {
    this.deadlines.remove(this)
    return this.fence.lift()
  }

  timedOut(): void {
    this.onExpiry(this.key, this.fence)
  }
}

/** Raises a resource's fences, and lifts those that have stood for too long. */
export class Fences {
  private readonly deadlines: DeadlineQueue

  constructor(
    clock: Clock,
    private readonly shelf: Shelf,
    private readonly meter: Meter,
  ) {
    this.deadlines = new DeadlineQueue(clock, LONGEST_FENCE_MS, false)
  }

  raise(key: TableKey, purpose: Parameters<Shelf['fence']>[1], now: number): Fence {
    const fence = new LimitedFence(key, this.shelf.fence(key, purpose), this.deadlines, this.expire)
    this.deadlines.add(fence, now)
    return fence
  }

  private readonly expire = (key: TableKey, fence: Fence): void => {
    Promise.resolve(fence.raised)
      .then((lease) => lease && this.shelf.abandon(lease, false))
      .catch(ignore)
    Promise.resolve(fence.lift()).catch(ignore)
    this.meter.fenceExpired(key)
  }
}
