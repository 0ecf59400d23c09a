import { AsyncResource } from 'node:async_hooks'
import type { LoadBatch } from './load-batch.js'

export function currentScope(): AsyncResource {
  return new AsyncResource('stalebound')
}

/** Whoever waits for a read. */
export class Caller {
  /** Its async context, once its reads may go on in another: that of a reply from Redis, or of another's load. */
  scope: AsyncResource | undefined = undefined
  readonly promise: Promise<unknown>
  protected resolve!: (result: unknown) => void
  reject!: (error: unknown) => void

  constructor(readonly batch: LoadBatch | undefined) {
    this.promise = new Promise((resolve, reject) => {
      this.resolve = resolve
      this.reject = reject
    })
  }

  expect(): void {}

  deliver(result: unknown, _position: number): void {
    this.resolve(result)
  }
}

/** A `getMany`, which waits for all its reads with one promise. */
export class Gathering extends Caller {
  /** One more than the open reads, until all have begun. */
  private open = 1

  constructor(
    private readonly values: unknown[],
    batch: LoadBatch | undefined,
  ) {
    super(batch)
    this.scope = currentScope()
  }

  override expect(): void {
    this.open++
    this.batch?.expect()
  }

  override deliver(result: unknown, position: number): void {
    this.values[position] = result
    this.countDown()
  }

  /** Says that all the reads have begun, and resolves when each has its value. */
  complete(): Promise<unknown> {
    this.countDown()
    return this.promise
  }

  private countDown(): void {
    if (--this.open === 0) this.resolve(undefined)
  }
}
