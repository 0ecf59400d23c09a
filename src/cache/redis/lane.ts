import type { TableKey } from '../../memory/table.js'
import { Batcher, ReplySize } from '../../redis/batcher.js'
import { escapeName } from '../../redis/keys.js'
import type { Core } from '../core.js'
import type { Read } from '../read.js'
import { ENTRIES_SCRIPT } from './lua-entries.js'
import type { Namespace } from './namespace.js'
import type { Partition, Reply } from './partition.js'

/** One step of the entries script, on one key. */
export interface Operation {
  readonly key: TableKey
  /** The verb, the token and the rest, separated by tabs. */
  readonly command: string
  /** The value that a `store` or `drop` offers. */
  readonly offer?: string | undefined
  done(result: string, reply: Reply): void
  failed(error: unknown): void
}

export interface PeekListener {
  peeked(read: Read, state: unknown, reply: Reply, now: number): void
  peekFailed(read: Read): void
}

/** One read for each key. A batch is too small for colliding keys to slow the Map. */
function withTwinsLinked(reads: Read[]): Read[] {
  const byKey = new Map<TableKey, Read>()
  for (const read of reads) {
    read.twin = byKey.get(read.key)
    byKey.set(read.key, read)
  }
  return [...byKey.values()]
}

/** One resource's traffic to one partition: each tick's work goes in as few commands as it can. */
export class Lane {
  readonly operations = new Batcher<Operation>((operations) => this.run(operations))
  readonly peeks = new Batcher<Read>((reads) => this.peek(reads))
  readonly replySize = new ReplySize()
  private readonly prefix: string
  private readonly settings: string

  constructor(
    private readonly core: Core,
    private readonly namespace: Namespace,
    readonly partition: Partition,
    private readonly listener: PeekListener,
  ) {
    const { name, version, lagMs } = core.settings
    this.prefix = `${partition.headKey}:${escapeName(name)}:`
    this.settings = [namespace.identity, escapeName(name), escapeName(version), lagMs].join('\t')
  }

  private redisKey(key: TableKey): string {
    return this.prefix + (typeof key === 'number' ? key : this.namespace.link.escapeKey(key))
  }

  private run(operations: Operation[]): void {
    const keys: string[] = []
    const args = [this.settings]
    for (const { key, command, offer } of operations) {
      keys.push(this.redisKey(key))
      args.push(command)
      if (offer) args.push(offer)
    }
    const onReply = (reply: Reply) => {
      for (let i = 0; i < operations.length; i++) {
        const operation = operations[i] as Operation
        const result = reply.results[i] as string
        const isForeign = result[0] === '!'
        if (isForeign) this.core.meter.badEntry(operation.key)
        operation.done(isForeign ? result.slice(1) : result, reply)
      }
      this.namespace.ended(operations.length)
    }
    this.partition.run(ENTRIES_SCRIPT, keys, args, onReply, (error) => {
      for (const operation of operations) operation.failed(error)
      this.namespace.ended(operations.length)
    })
  }

  private peek(reads: Read[]): void {
    const keys = [this.partition.headKey]
    const distinct = withTwinsLinked(reads)
    for (const { key } of distinct) keys.push(this.redisKey(key))
    const onReply = (reply: Reply) => {
      const now = this.core.clock.now()
      this.replySize.observe(reply.results.slice(1))
      for (let i = 0; i < distinct.length; i++) {
        this.listener.peeked(distinct[i] as Read, reply.results[i + 1], reply, now)
      }
    }
    this.partition.read(keys, onReply, () => {
      for (const read of reads) this.listener.peekFailed(read)
    })
  }
}
