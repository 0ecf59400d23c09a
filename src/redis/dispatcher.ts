import { createHash } from 'node:crypto'
import { StoreError } from '../errors.js'
import { ignore } from '../ignore.js'
import { serverPace, setTimer } from '../time/clock.js'
import { formatDuration } from '../time/duration.js'
import { Call } from './call.js'
import { type ConnectionObserver, type Driver, PRIMARY } from './drivers/driver.js'
import type { StoreEvents } from './events.js'
import { explain, type Fault, isOutage, messageOf } from './faults.js'
import { Shard } from './shard.js'
import { Watchdog } from './watchdog.js'

const TRY_AGAIN_MS = 10
/** A client that is offline or unanswered would otherwise collect probes for as long as the outage lasts. */
const MAX_UNSETTLED_PROBES = 3
const CONNECTION_LOST: Fault = { text: 'The connection to Redis was lost, or could not be made.' }

/** Some clients turn the reply to HGETALL into an object. */
function flatten(reply: unknown): unknown {
  return typeof reply !== 'object' || reply === null || Array.isArray(reply)
    ? reply
    : Object.entries(reply).flat()
}

/** Takes each call through its shard's breaker to the driver, and sees that it settles in time. */
export class Dispatcher implements ConnectionObserver {
  readonly driver: Driver
  private readonly shards = new Map<string, Shard>()
  private readonly watchdog: Watchdog
  private sent = 0
  private closedError: StoreError | undefined = undefined
  /** An outage fails many calls for one reason, and an error is costly to make. */
  private lastError: StoreError | undefined = undefined

  constructor(
    createDriver: (observer: ConnectionObserver) => Driver,
    timeoutMs: number,
    private readonly events: StoreEvents,
  ) {
    const silence = { text: `Redis did not answer within ${formatDuration(timeoutMs)}.` }
    this.watchdog = new Watchdog(timeoutMs, this.shards, (shard, call) => this.failLink(shard, call, silence))
    this.shardNamed(PRIMARY)
    this.driver = createDriver(this)
  }

  get isClosed(): boolean {
    return this.closedError !== undefined
  }

  /** Whether the latest news of this key's shard is bad. */
  isFailing(routeKey: string): boolean {
    return this.shardNamed(this.driver.shardOf(routeKey)).isFailing
  }

  dispatch(call: Call): Promise<unknown> {
    const shard = this.shardNamed(this.driver.shardOf(call.routeKey))
    const refusal = this.closedError ?? shard.refusal
    if (refusal === undefined) this.start(shard, call)
    else call.reject(refusal)
    return call.promise
  }

  /** Resolves when the calls that are being awaited now have settled. */
  async drain(): Promise<void> {
    const calls = [...this.shards.values()].flatMap((shard) => [...shard.calls])
    await Promise.allSettled(calls.filter((call) => call.isAwaited).map((call) => call.promise))
  }

  close(): void {
    this.closedError = new StoreError('The store is closed.')
    this.watchdog.stop()
    for (const shard of this.shards.values()) {
      shard.stopProbing()
      for (const call of shard.calls) {
        this.watchdog.remove(shard, call)
        call.reject(this.closedError)
      }
    }
    this.driver.close()
  }

  report({ text, needsFixing }: Fault, error = new StoreError(text)): void {
    this.events.emit({ type: 'store-error', error })
    // A cache would fall back on its source for good, and nobody would know.
    if (needsFixing) this.events.warnIfUnheard('store-error', error.code, text)
  }

  advanced(name?: string): void {
    for (const shard of this.shardsMeant(name)) shard.earliestAnswered = 0
  }

  reconnected(): void {
    for (const shard of this.shards.values()) shard.unsettledProbes = 0
  }

  failed(error: unknown, name?: string): void {
    const fault = explain(error)
    for (const shard of this.shardsMeant(name)) shard.fault = fault ?? shard.fault
  }

  private shardsMeant(name: string | undefined): Iterable<Shard> {
    return name === undefined ? this.shards.values() : [this.shardNamed(name)]
  }

  private shardNamed(name: string): Shard {
    let shard = this.shards.get(name)
    if (shard === undefined) {
      shard = new Shard(name, this.events, this.probe)
      this.shards.set(name, shard)
    }
    return shard
  }

  /** Also sends a call again, which puts it at the back of the queue. */
  private start(shard: Shard, call: Call): void {
    call.sequence = ++this.sent
    this.watchdog.add(shard, call)
    const { isPrepared } = this.driver
    let reply: Promise<unknown>
    try {
      reply = isPrepared ? this.send(shard, call) : this.driver.prepare()
    } catch (error) {
      reply = Promise.reject(error)
    }
    reply.then(
      (value) => (isPrepared ? this.onReply(shard, call, value) : this.onPrepared(shard, call)),
      (error) => this.onError(shard, call, error),
    )
    if (call.purpose === 'probe') this.countUntilSettled(shard, reply)
  }

  /** A script's first run sends its source, so that it is not overtaken while it waits to be sent again. */
  private send(shard: Shard, { routeKey, name, args, script }: Call): Promise<unknown> {
    if (script === undefined) return this.driver.send(shard.name, routeKey, name, args)
    const hash = shard.hashes.get(script)
    if (hash === undefined) shard.hashes.set(script, createHash('sha1').update(script.source).digest('hex'))
    args[0] = hash ?? script.source
    return this.driver.send(shard.name, routeKey, hash === undefined ? 'eval' : 'evalsha', args)
  }

  /** Returns false if the call is no longer waited for. A reply that is late says nothing good of the shard. */
  private takeAnswered(shard: Shard, call: Call): boolean {
    if (!this.watchdog.remove(shard, call)) return false
    if (call.sequence < shard.earliestAnswered) shard.earliestAnswered = call.sequence
    shard.succeeded()
    return true
  }

  private onReply(shard: Shard, call: Call, reply: unknown): void {
    if (this.takeAnswered(shard, call)) call.resolve(flatten(reply))
  }

  private onPrepared(shard: Shard, call: Call): void {
    if (!this.takeAnswered(shard, call)) return
    if (call.purpose === 'ready' || call.purpose === 'probe') call.resolve(undefined)
    else void this.dispatch(call)
  }

  private onError(shard: Shard, call: Call, error: unknown): void {
    if (!shard.calls.has(call)) return
    if (isOutage(error)) {
      this.failLink(shard, call, explain(error) ?? shard.fault ?? CONNECTION_LOST)
      return
    }
    this.takeAnswered(shard, call)
    const code = messageOf(error).split(' ', 1)[0]
    if (code === 'NOSCRIPT' && call.script !== undefined && call.args[0] !== call.script.source) {
      shard.hashes.delete(call.script)
      this.start(shard, call)
    } else if (code === 'TRYAGAIN' && this.watchdog.hasTimeLeft(call)) {
      this.startSoon(shard, call)
    } else {
      // After a failover behind one name, a new connection finds the new primary.
      if (code === 'READONLY') this.driver.repair(shard.name)
      const { text, needsFixing } = explain(error) as Fault
      this.fail(call, { text: `${text} The command was ${call.name}.`, needsFixing })
    }
  }

  private startSoon(shard: Shard, call: Call): void {
    this.watchdog.add(shard, call)
    setTimer(serverPace, () => this.watchdog.remove(shard, call) && this.dispatch(call), TRY_AGAIN_MS)
  }

  private failLink(shard: Shard, call: Call, symptom: Fault): void {
    this.watchdog.remove(shard, call)
    const cause = shard.fault?.text === symptom.text ? undefined : shard.fault
    const where = shard.name === PRIMARY ? '' : ` The shard is ${shard.name}.`
    const text = `${symptom.text}${cause ? ` ${cause.text}` : ''}${where}`
    this.fail(call, { text, needsFixing: symptom.needsFixing || cause?.needsFixing })
    shard.failed(call.routeKey, text)
  }

  private fail(call: Call, fault: Fault): void {
    if (this.lastError?.message !== fault.text) this.lastError = new StoreError(fault.text)
    call.reject(this.lastError)
    if (call.isAwaited) this.report(fault, this.lastError)
  }

  private countUntilSettled(shard: Shard, probe: Promise<unknown>): void {
    shard.unsettledProbes++
    void probe.catch(ignore).then(() => {
      shard.unsettledProbes = Math.max(0, shard.unsettledProbes - 1)
    })
  }

  private readonly probe = async (shard: Shard, routeKey: string): Promise<void> => {
    const { driver } = this
    // Another node has taken over, and has a breaker of its own.
    if (driver.shardOf(routeKey) !== shard.name) return shard.succeeded()
    if (shard.unsettledProbes < MAX_UNSETTLED_PROBES) {
      // Only a command with a key shows whether a Cluster node still serves that key.
      const call =
        driver.topology === 'cluster'
          ? new Call('probe', routeKey, 'exists', [routeKey], undefined)
          : new Call('probe', routeKey, 'ping', [], undefined)
      this.start(shard, call)
      await call.promise.catch(ignore)
    }
    if (shard.isFailing) driver.repair(shard.name)
  }
}
