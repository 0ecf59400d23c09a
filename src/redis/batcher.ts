/** Sending at this size, without waiting for the tick's end, lets Redis and Node work at the same time. */
const BATCH_SIZE = 32

const resolved = Promise.resolve()

/** Gathers the work that one tick asks of one partition, so that it goes in one command. */
export class Batcher<Item> {
  private items: Item[] = []
  private isPlanned = false

  /** `send` settles the items itself, and must not throw. */
  constructor(private readonly send: (items: Item[]) => void) {}

  add(item: Item): void {
    if (this.items.push(item) >= BATCH_SIZE) this.flush()
    else if (!this.isPlanned) this.plan()
  }

  flush(): void {
    const { items } = this
    if (items.length === 0) return
    this.items = []
    this.send(items)
  }

  /** A tick queued from a microtask runs after all other microtasks, and still before any I/O. */
  private plan(): void {
    this.isPlanned = true
    void resolved.then(this.queueTick)
  }

  private readonly queueTick = () => process.nextTick(this.onTick)

  private readonly onTick = () => {
    this.isPlanned = false
    this.flush()
  }
}
