import { StoreError } from '../errors.js'
import { ignore } from '../ignore.js'
import { serverPace, setTimer } from '../time/clock.js'
import { formatDuration } from '../time/duration.js'
import { Breaker } from './breaker.js'
import { Call } from './call.js'
import type { Attempt } from './dial.js'
import type { StoreEvents } from './events.js'
import { explain, type Fault, isOutage, outage } from './faults.js'
import type { Channel } from './handshake.js'
import { Shard, type ShardOwner } from './shard.js'
import { slotOf } from './slot-map.js'
import { PRIMARY, type Topology } from './topology.js'
import { Watchdog } from './watchdog.js'

const TRY_AGAIN_MS = 10
const MAX_REDIRECTIONS = 8

/** Takes each call through its shard's breaker to that shard, follows redirections, and settles it in time. */
export class Router implements ShardOwner {
  readonly watchdog: Watchdog
  closedError: StoreError | undefined = undefined
  private readonly shards = new Map<string, Shard>()
  /** The calls for slots that are moving, which wait so that none overtakes another. */
  private readonly held = new Map<number, Call[]>()
  /** A subscription may learn the slots first, and new calls must not overtake those that wait for the seed. */
  private hasOpened = false
  /** An outage fails many calls for one reason, and an error is costly to make. */
  private lastError: StoreError | undefined = undefined

  constructor(
    private readonly topology: Topology,
    timeoutMs: number,
    private readonly events: StoreEvents,
  ) {
    const silence = outage(`Redis did not answer within ${formatDuration(timeoutMs)}.`)
    this.watchdog = new Watchdog(timeoutMs, {
      heardAt: (call) => this.shardNamed(call.shard).heard.at,
      onOverdue: (call) => this.failShard(this.shardNamed(call.shard), call, silence),
    })
  }

  dispatch(call: Call): Promise<unknown> {
    const shard = this.shardFor(call)
    const refusal = this.closedError ?? shard.breaker.refusal
    if (refusal !== undefined) return Promise.reject(refusal)
    this.watchdog.add(call)
    this.sendInTurn(shard, call)
    return call.promise
  }

  async open(shard: Shard, attempt: Attempt): Promise<Channel> {
    const channel = await this.topology.open(shard.name, attempt)
    if (shard.name !== PRIMARY) return channel
    shard.breaker.succeeded()
    // A Cluster's seed has served its purpose once its calls have gone to their own shards.
    if (channel.slots) setTimer(serverPace, () => shard.disconnect(), 0)
    return channel
  }

  resume(shard: Shard, call: Call): void {
    this.hasOpened = true
    if (!this.watchdog.calls.has(call)) return
    if (call.command === undefined) this.onReply(shard, call, undefined, undefined)
    else (shard.name === PRIMARY ? this.shardFor(call) : shard).send(call)
  }

  onReply(shard: Shard, call: Call, error: unknown, reply: unknown): void {
    // A reply that is late says nothing good of the shard.
    if (!this.watchdog.calls.has(call)) return
    if (error !== undefined && (isOutage(error) || !shard.isOpen)) {
      this.failShard(shard, call, { ...explain(error), reason: 'outage' })
      return
    }
    shard.breaker.succeeded()
    if (error === undefined) {
      this.watchdog.remove(call)
      call.resolve(reply)
    } else if (!this.sendAgain(shard, call, (error as Error).message)) {
      const fault = explain(error)
      const { command } = call
      const needs = fault.reason === 'denied' && typeof command === 'object' && command.needs
      this.fail(
        call,
        fault,
        ` The command was ${typeof command === 'string' ? command : 'evalsha'}.${needs ? ` ${needs}` : ''}`,
      )
    }
  }

  onUnsendable(call: Call): void {
    this.fail(call, {
      text: 'The command could not be put together. It may be too large.',
      reason: 'refused',
    })
  }

  /** Resolves when the calls that are being awaited now have settled. */
  async drain(): Promise<void> {
    const awaited = [...this.watchdog.calls].filter((call) => call.isAwaited)
    await Promise.allSettled(awaited.map((call) => call.promise))
  }

  close(): void {
    this.closedError = new StoreError('The store is closed.', 'closed')
    for (const call of this.watchdog.calls) {
      this.watchdog.remove(call)
      call.reject(this.closedError)
    }
    for (const shard of this.shards.values()) shard.disconnect()
    this.topology.close()
  }

  private shardFor(call: Call): Shard {
    const { slots } = this.topology
    call.isAsking = false
    if (slots === undefined || !this.hasOpened) return this.shardNamed(PRIMARY)
    call.slot = slotOf(call.routeKey)
    return this.shardNamed(slots.primaryOf[call.slot] as string)
  }

  private shardNamed(name: string): Shard {
    const known = this.shards.get(name)
    if (known !== undefined) return known
    // Nodes come and go over a long life.
    for (const shard of this.shards.values()) if (shard.isUnused) this.shards.delete(shard.name)
    const breaker = new Breaker(name, this.events, (routeKey) => this.probe(shard, routeKey))
    const shard: Shard = new Shard(name, breaker, this)
    this.shards.set(name, shard)
    return shard
  }

  private sendInTurn(shard: Shard, call: Call): void {
    const held = this.held.get(call.slot)
    call.shard = shard.name
    if (held === undefined) shard.send(call)
    else held.push(call)
  }

  /** Acts on a reply which says that the command did not run, and where or when it may. */
  private sendAgain(shard: Shard, call: Call, reply: string): boolean {
    const [code, , where = ''] = reply.split(' ', 3)
    const { slots } = this.topology
    // After a failover behind one name, a new connection finds the new primary.
    if (code === 'READONLY') setTimer(serverPace, () => shard.abandon(), 0)
    // A node that is importing the slot sends the call back if the ACL denies ASKING.
    const mustWait = code === 'TRYAGAIN' || (code === 'MOVED' && call.isAsking)
    if (mustWait && this.watchdog.hasTimeLeft(call)) {
      call.redirections = 0
      this.hold(call, TRY_AGAIN_MS)
      return true
    }
    if (++call.redirections > MAX_REDIRECTIONS) return false
    if (code === 'NOSCRIPT') {
      shard.forget(call)
      shard.send(call)
    } else if (code === 'MOVED' && slots !== undefined) {
      slots.primaryOf[call.slot] = this.topology.locate(where, shard.name)
      this.hold(call, 0)
    } else if (code === 'ASK' && slots !== undefined) {
      call.isAsking = true
      this.sendInTurn(this.shardNamed(this.topology.locate(where, shard.name)), call)
    } else {
      return false
    }
    return true
  }

  /**
   * Calls A and B are on their way to a node that has lost their slot. A comes back, and we learn the new
   * owner. If C now went straight there, it would run before B. So all three wait until B is back too.
   */
  private hold(call: Call, delayMs: number): void {
    const { slot } = call
    const isFirst = !this.held.has(slot)
    const held = this.held.get(slot) ?? []
    this.held.set(slot, held)
    held.push(call)
    const release = () => {
      const unsettled = [...this.watchdog.calls].filter((other) => other.slot === slot)
      const isHeld = new Set(held)
      if (!unsettled.every((other) => isHeld.has(other))) return void setTimer(serverPace, release, 1)
      this.held.delete(slot)
      for (const other of unsettled) this.shardFor(other).send(other)
    }
    if (isFirst) setTimer(serverPace, release, delayMs)
  }

  private failShard(shard: Shard, call: Call, fault: Fault): void {
    const where = shard.name === PRIMARY ? '' : ` The shard is ${shard.name}.`
    if (this.fail(call, fault, where)) shard.breaker.failed(call.routeKey, fault.text + where)
  }

  private fail(call: Call, fault: Fault, detail = ''): boolean {
    if (!this.watchdog.remove(call)) return false
    const message = fault.text + detail
    if (this.lastError?.message !== message) this.lastError = new StoreError(message, fault.reason)
    call.reject(this.lastError)
    // Work in the background does without what it is refused.
    if (call.isAwaited || fault.reason === 'outage') this.events.report(fault, call.isAwaited, this.lastError)
    return true
  }

  private async probe(shard: Shard, routeKey: string): Promise<boolean> {
    if (this.closedError !== undefined) return false
    // Only a command with a key shows whether a Cluster node still serves that key.
    const call =
      shard.name !== PRIMARY ? new Call(false, routeKey, 'exists', [routeKey]) : new Call(false, '', 'ping')
    if (this.shardFor(call) !== shard) {
      // Another node has taken over, and has a breaker of its own.
      shard.disconnect()
      shard.breaker.succeeded()
      return false
    }
    this.watchdog.add(call)
    shard.send(call)
    await call.promise.catch(ignore)
    if (shard.breaker.isFailing && this.closedError === undefined) {
      shard.abandon()
      void this.topology.findHeirs(shard.name)
    }
    return true
  }
}
