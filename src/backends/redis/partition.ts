import { Batcher } from '../../redis/batcher.js'
import type { Server } from '../../redis/handshake.js'
import type { RedisLink } from '../../redis/link.js'
import type { BackendHost, Page, Soon } from '../backend.js'
import { type Announcer, Coherence } from './coherence.js'
import { CACHE_SCRIPT } from './lua/script.js'
import { Marks } from './marks.js'
import {
  type Announcement,
  formatRequest,
  type Head,
  NO_SUBJECT,
  parseChange,
  parseHead,
  parsePage,
  parseReply,
  partitionKeys,
  type Reply,
  type Result,
  type Step,
  type Subject,
} from './protocol.js'
import { ServerClock, thisMoment } from './server-clock.js'

/** A `set` is dated by the last reading of the server's clock, which must be no older than this. */
const READING_LIFE_FOR_SET_MS = 10_000
/** A server that seems new this often on one connection is several, behind a proxy. */
const MOST_SERVER_CHANGES = 2
const FEED_CLIENT = 'feed'

/** One moment: bounds on the server's time, and the time on the cache's clock, which was read last. */
interface Times {
  readonly earliest: number
  readonly latest: number
  readonly now: number
}

/** One operation of the script. Those without a `key` are about the whole resource, or with no subject, about tags. */
export class Operation {
  result: Result = 0
  /** These four are set by `submit`. */
  resolve!: (outcome: never) => void
  reject!: (error: unknown) => void
  conclude!: (reply: Reply, operation: Operation) => unknown
  recover!: (error: unknown) => unknown
  /** About how long its text will be, if `date` has yet to make that. */
  bytes = 0
  /** For a `set`: fills in the step and the text, once the server's time is known. */
  date: ((times: Times) => void) | undefined = undefined

  constructor(
    readonly subject: Subject,
    public key: string | undefined,
    public step: Step,
    public text: string | undefined = undefined,
  ) {}
}

/** Hears when a cache is at work, so that it needs no timer while the cache is idle. */
export interface Observer {
  /** Called for each batch, and so at least once a second while near copies are being served. */
  requested(): void
  declared(resource: string, isKeylessWorker: boolean): void
  closed(): void
}

/** What the partitions of one cache have in common. */
export interface Connection {
  readonly link: RedisLink
  readonly host: BackendHost
  readonly channel: string
  readonly client: string
  readonly observer: Observer | undefined
  listen(): void
}

/** The keys of a namespace that share one hash tag. A single server has one partition, and a Cluster several. */
export class Partition implements Announcer {
  readonly keys: ReturnType<typeof partitionKeys>
  readonly clock = new ServerClock()
  readonly coherence: Coherence | undefined
  readonly marks: Marks
  /** As of the last reply of the script. */
  epoch = ''
  /** Operations that have not settled. */
  pending = 0
  /** The last reply about each resource, which plain reads are judged by. */
  readonly lastReplies = new WeakMap<Subject, Reply>()
  /** From the latest reply, since the last one about a resource may be older than the server. */
  serverSince = 0
  /** The connection on which the script last checked the server's identity. */
  private checkedServer: Server | undefined = undefined
  private serverChanges = 0
  private readonly batcher = new Batcher<Operation>((operations) => this.send(operations))
  /** Set while batches wait for a reading of the server's clock. */
  private held: Operation[][] | undefined = undefined

  constructor(
    private readonly connection: Connection,
    hashTag: string,
    readonly index: number,
  ) {
    const { host, link, channel } = connection
    this.keys = partitionKeys(channel, hashTag)
    this.coherence = host.keepsCopies ? new Coherence(host.clock, this) : undefined
    this.marks = new Marks(link, this.keys.marks)
  }

  /**
   * One tick's operations go in one run for each resource. The last two are as for `then`, which would cost a
   * promise more, and before Node 24 each promise runs the hooks of `AsyncLocalStorage`.
   */
  submit<Outcome = Reply>(
    operation: Operation,
    conclude: (reply: Reply, operation: Operation) => Soon<Outcome> = asItIs,
    recover: (error: unknown) => Outcome = rethrow,
  ): Promise<Outcome> {
    operation.conclude = conclude
    operation.recover = recover
    const outcome = new Promise<Outcome>((resolve, reject) => {
      operation.resolve = resolve
      operation.reject = reject
    })
    this.pending++
    const bytes = (operation.text?.length ?? operation.bytes) + (operation.key?.length ?? 0)
    // No caller waits for a commit, so Redis answers the claims first, and their loads run meanwhile.
    if (operation.step[0] === 'commit') this.batcher.addUnhurried(operation, bytes)
    else this.batcher.add(operation, bytes)
    return outcome
  }

  /** Runs the script for what it tells of the partition and the resource. */
  sync(subject: Subject): Promise<Reply> {
    return this.submit(new Operation(subject, undefined, ['sync']))
  }

  /**
   * Reads the head and `keys[1…]` without a script. If `isChecked` is false, the server may have restarted from
   * a snapshot or be a replica that took over, and nothing that it said counts until a `sync` agrees.
   */
  async read(keys: string[]): Promise<{ head: Head; texts: (string | null)[]; isChecked: boolean }> {
    const sending = this.coherence?.sending()
    this.connection.observer?.requested()
    let isChecked = false
    keys[0] = this.keys.head
    const texts = (await this.connection.link.command(this.keys.head, 'mget', (server) => {
      isChecked = server === this.checkedServer
      return keys
    })) as (string | null)[]
    const head = parseHead(texts[0])
    if (sending && isChecked) this.coherence?.observe(sending, head)
    return { head, texts, isChecked }
  }

  /** What is added to a time of the server's for one on the cache's clock. It errs toward earlier. */
  toLocal(): number {
    return this.connection.host.clock.now() - this.clock.latest
  }

  pageOf(stored: string | null | undefined, head: Head): Page {
    return { part: this.index, toLocal: this.toLocal(), ...parsePage(stored, head) }
  }

  /** Runs these together, and under no cache's name, so that this one hears of their invalidations as all do. */
  runForFeed(subject: Subject, operations: Operation[]): Promise<Reply> {
    return this.run(subject, operations, FEED_CLIENT)
  }

  async readHead(): Promise<Head> {
    const { head, isChecked } = await this.read([])
    return isChecked ? head : (await this.sync(NO_SUBJECT)).head
  }

  readLog(count: number): Promise<string[]> {
    const { log } = this.keys
    return this.connection.link.command(log, 'lrange', [log, '0', String(count - 1)]) as Promise<string[]>
  }

  listen(): void {
    this.connection.listen()
  }

  apply({ client, changes }: Announcement): void {
    if (client !== this.connection.client)
      for (const change of changes) this.connection.host.notify(parseChange(change))
  }

  private send(operations: Operation[]): void {
    if (this.held) {
      this.held.push(operations)
    } else if (operations.some(({ date }) => date) && this.clock.ageMs > READING_LIFE_FOR_SET_MS) {
      void this.sendOnceDated([operations])
    } else {
      for (const [subject, group] of bySubject(operations)) {
        this.run(subject, group).then(
          (reply) => this.settle(group, reply),
          (error) => this.fail(group, error),
        )
      }
    }
  }

  private async sendOnceDated(held: Operation[][]): Promise<void> {
    this.held = held
    try {
      await this.run(NO_SUBJECT, []).finally(() => {
        this.held = undefined
      })
    } catch (error) {
      this.fail(held.flat(), error)
      return
    }
    for (const operations of held) this.send(operations)
  }

  private async run(
    subject: Subject,
    operations: Operation[],
    client = this.connection.client,
  ): Promise<Reply> {
    const { link, host, channel, observer } = this.connection
    observer?.requested()
    const keys = Object.values(this.keys)
    const args = ['']
    let times: Times | undefined
    for (const operation of operations) {
      if (operation.date) {
        times ??= { earliest: this.clock.earliest, latest: this.clock.latest, now: host.clock.now() }
        operation.date(times)
      }
      if (operation.key !== undefined) keys.push(operation.key)
      if (operation.text !== undefined) args.push(operation.text)
    }
    const sending = this.coherence?.sending()
    const askedAt = thisMoment()
    let answering: Server | undefined
    const reply = parseReply(
      await link.run(CACHE_SCRIPT, keys, (server) => {
        answering = server
        const keepsEntries = host.afterFailover === 'keep'
        const { epoch: knownEpoch, clock } = this
        const preamble = {
          channel,
          client,
          server: this.identityOf(server),
          keepsEntries,
          knownEpoch,
          earliest: clock.expected,
        }
        args[0] = formatRequest(preamble, subject, operations)
        return args
      }),
    )

    const { head, previousSeq } = reply
    this.serverChanges = (answering === this.checkedServer ? this.serverChanges : 0) + reply.serverChanges
    this.checkedServer = answering
    this.serverSince = reply.serverSince
    this.epoch = head.epoch
    this.clock.observe(reply.now, askedAt, head.epoch)
    this.lastReplies.set(subject, reply)
    if (head.seq > previousSeq && client !== FEED_CLIENT)
      this.coherence?.follow({ ...head, previousSeq, client, changes: [] })
    if (sending) this.coherence?.observe(sending, head)
    return reply
  }

  private identityOf(server: Server): string {
    if (this.connection.host.isVisitor) return ''
    const isUnsteady = server === this.checkedServer && this.serverChanges >= MOST_SERVER_CHANGES
    if (server.id !== undefined && !isUnsteady) return server.id
    this.connection.host.warn(
      'HIDDEN_SERVER',
      'Redis does not show a steady run_id in INFO, so the cache cannot notice a restart or failover, which ' +
        'can bring invalidated values back until they expire. If an ACL denies INFO, add +info.',
    )
    return ''
  }

  private settle(operations: Operation[], reply: Reply): void {
    this.pending -= operations.length
    for (let i = 0; i < operations.length; i++) {
      const operation = operations[i] as Operation
      operation.result = reply.results[i] as Result
      end(operation, operation.conclude, reply)
    }
  }

  private fail(operations: Operation[], error: unknown): void {
    this.pending -= operations.length
    for (const operation of operations) end(operation, operation.recover, error)
  }
}

const asItIs = (reply: Reply) => reply as never

function rethrow(error: unknown): never {
  throw error
}

function end<Given>(
  operation: Operation,
  outcomeOf: (given: Given, operation: Operation) => unknown,
  given: Given,
): void {
  try {
    operation.resolve(outcomeOf(given, operation) as never)
  } catch (error) {
    operation.reject(error)
  }
}

/**
 * Within a run, the claims follow the other operations on keys, so that each lease tells of the run's changes.
 * Those without a key go last, and the run for tags goes after all others. So a value that is set before a
 * `clear` or an `invalidateTag` of the same tick cannot outlast it.
 */
function bySubject(operations: Operation[]): Map<Subject, Operation[]> {
  const groups = new Map<Subject, Operation[]>()
  const add = (operation: Operation) => {
    const group = groups.get(operation.subject)
    if (group) group.push(operation)
    else groups.set(operation.subject, [operation])
  }
  for (const operation of operations)
    if (operation.key !== undefined && operation.step[0] !== 'claim') add(operation)
  for (const operation of operations) if (operation.step[0] === 'claim') add(operation)
  for (const operation of operations) if (operation.key === undefined) add(operation)
  return groups
}
