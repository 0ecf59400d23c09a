import { serverPace, setTimer, type Timer } from '../../time/clock.js'

const RETRY_EVERY_MS = 200
/** How long `waitUntil` is asked to keep a serverless host awake for the retries. */
const HOLD_HOST_MS = 5000
const MAX_PENDING = 100_000
const EVERYTHING = ''

/** A partition's index. Undefined stands for any, while the layout is not known. */
type Where = number | undefined

type Retry = () => Promise<unknown>

/**
 * The invalidations that Redis did not confirm, retried until it does. Meanwhile this instance does not read
 * from their partition, which may still hold the old values.
 */
export class Backlog {
  private readonly pending = new Map<Where, Map<string, Retry>>()
  private timer: Timer | undefined = undefined
  private releaseHost: (() => void) | undefined = undefined
  private hostTimer: Timer | undefined = undefined
  private isClosed = false

  constructor(
    private readonly invalidateEverything: (partition: Where) => Promise<unknown>,
    private readonly inBackground: (work: Promise<unknown>) => void,
  ) {}

  blocks(partition: number): boolean {
    return this.pending.size > 0 && (this.pending.has(partition) || this.pending.has(undefined))
  }

  add(partition: Where, id: string, retry: Retry): void {
    const retries = this.pending.get(partition) ?? new Map<string, Retry>()
    this.pending.set(partition, retries.set(id, retry))
    if (retries.size > MAX_PENDING) {
      retries.clear()
      retries.set(EVERYTHING, () => this.invalidateEverything(partition))
    }
    if (this.releaseHost === undefined) {
      this.inBackground(
        new Promise<void>((resolve) => {
          this.releaseHost = resolve
        }),
      )
      this.hostTimer = setTimer(serverPace, () => this.letHostGo(), HOLD_HOST_MS)
    }
    this.plan()
  }

  /** Tries once more, and no more after that. */
  async close(): Promise<void> {
    this.isClosed = true
    this.timer?.cancel()
    await this.retryAll()
    this.letHostGo()
  }

  private letHostGo(): void {
    this.hostTimer?.cancel()
    this.releaseHost?.()
    this.releaseHost = undefined
  }

  private plan(): void {
    if (this.timer || this.isClosed || this.pending.size === 0) return
    const retryThenPlan = async () => {
      await this.retryAll()
      this.timer = undefined
      if (this.pending.size === 0) this.letHostGo()
      this.plan()
    }
    this.timer = setTimer(serverPace, () => void retryThenPlan(), RETRY_EVERY_MS)
  }

  private retryAll(): Promise<unknown> {
    return Promise.allSettled(
      [...this.pending].map(async ([partition, retries]) => {
        const attempt = async ([id, retry]: [string, Retry]) => {
          await retry()
          // Unless the same invalidation has failed again since this attempt began.
          if (retries.get(id) === retry) retries.delete(id)
        }
        // One goes first, so that a long outage costs one attempt at a time.
        const [first] = retries
        if (first) await attempt(first)
        await Promise.allSettled([...retries].map(attempt))
        if (retries.size === 0 && this.pending.get(partition) === retries) this.pending.delete(partition)
      }),
    )
  }
}
