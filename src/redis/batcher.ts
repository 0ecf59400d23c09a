import { atEndOfTurn } from '../time/clock.js'

/** Sending a part early, without waiting for the tick's end, lets Redis and Node work at the same time. */
const BATCH_SIZE = { least: 32, most: 128 }
/** More than this would hold up the server, and the calls behind it. A larger item goes alone. */
const BATCH_BYTES = 262_144

const resolved = Promise.resolve()

/** Gathers the work that one tick asks of one partition, so that it goes in few commands. */
export class Batcher<Item> {
  private items: Item[] = []
  private unhurried: [item: Item, bytes: number][] = []
  private bytes = 0
  private size = BATCH_SIZE.least
  private addedThisTick = 0
  private isPlanned = false
  private isEndOfTurnPlanned = false
  private hasSentThisTurn = false

  /** `send` settles the items itself, and must not throw. */
  constructor(private readonly send: (items: Item[]) => void) {}

  /** `bytes` is about how much the item sends, or for a read, how much it will receive. */
  add(item: Item, bytes = 0): void {
    this.addedThisTick++
    if (!this.isPlanned) this.plan()
    this.push(item, bytes, this.size)
  }

  /** For work that nobody is waiting for. It goes after the rest of the tick's. */
  addUnhurried(item: Item, bytes: number): void {
    this.unhurried.push([item, bytes])
    if (!this.isPlanned) this.plan()
  }

  private push(item: Item, bytes: number, size: number): void {
    if (this.bytes + bytes > BATCH_BYTES) this.flush()
    this.bytes += bytes
    if (this.items.push(item) >= size) this.flush()
  }

  private flush(): void {
    const { items } = this
    if (items.length === 0) return
    this.items = []
    this.bytes = 0
    this.send(items)
  }

  /** A tick queued from a microtask runs after all other microtasks, and still before any I/O. */
  private plan(): void {
    this.isPlanned = true
    void resolved.then(this.queueTick)
    // Also for when Jest's fake timers hold the tick back.
    if (this.isEndOfTurnPlanned) return
    this.isEndOfTurnPlanned = true
    atEndOfTurn(this.onEndOfTurn)
  }

  private readonly queueTick = () => process.nextTick(this.onTick)

  private readonly onTick = () => {
    // A server handles each request in a tick of its own, so after the first they wait for the turn's end.
    if (this.hasSentThisTurn || !this.isPlanned) return
    this.hasSentThisTurn = true
    this.sendRest()
  }

  private readonly onEndOfTurn = () => {
    this.hasSentThisTurn = this.isEndOfTurnPlanned = false
    if (this.isPlanned) this.sendRest()
  }

  private sendRest(): void {
    const { unhurried } = this
    this.size = Math.max(BATCH_SIZE.least, Math.min(BATCH_SIZE.most, this.addedThisTick >> 1))
    this.addedThisTick = 0
    this.isPlanned = false
    if (unhurried.length > 0) {
      this.unhurried = []
      for (const [item, bytes] of unhurried) this.push(item, bytes, 2 * this.size)
    }
    this.flush()
  }
}

function sizeOf(reply: unknown): number {
  if (typeof reply === 'string') return reply.length
  return Array.isArray(reply) ? reply.reduce((sum: number, part) => sum + sizeOf(part), 0) : 0
}

/** Guesses the size of a read's reply from recent ones. It rises at once, and falls by an eighth a batch. */
export class ReplySize {
  estimate = 0

  /** `replies` has one for each read of a batch. */
  observe(replies: readonly unknown[]): void {
    this.estimate = Math.max(sizeOf(replies) / (replies.length || 1), this.estimate * 0.875)
  }
}
