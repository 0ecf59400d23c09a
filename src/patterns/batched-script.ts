import { Batcher } from '../redis/batcher.js'
import { wrongReply } from '../redis/faults.js'
import { escapeName, partitionOf, partitionTags } from '../redis/keys.js'
import type { RedisLink, Topology } from '../redis/link.js'
import type { Script } from '../redis/script.js'
import { Receipts } from './receipts.js'

/** Lua that sets `now` to the server's time in milliseconds. Once, since TIME may move within a script. */
export const READ_SERVER_TIME = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)`

/** The keys of one named pattern in Redis. */
export class PatternSpace {
  readonly receipts: Receipts
  private readonly stem: string

  constructor(
    readonly link: RedisLink,
    family: string,
    name: string,
  ) {
    this.receipts = Receipts.of(link)
    this.stem = `${family}:${escapeName(name)}:`
  }

  /** How the keys of each partition start. */
  prefixes(topology: Topology): string[] {
    return partitionTags(topology).map((tag) => `${this.stem}${tag}:`)
  }
}

/** How many calls of one kind become one run of a script. */
export interface BatchPlan<Input, Result> {
  readonly script: Script
  /** Given for a script made by `once`: how long a second run could do harm. */
  readonly effectMs?: number
  /** The arguments that come first, whatever the calls. */
  readonly settings?: readonly string[]
  /** Adds one call's keys, which start with `prefix`, and its arguments. */
  add(input: Input, prefix: string, keys: string[], args: string[]): void
  /** Picks the result of the call at `index` out of the script's reply. */
  read(reply: unknown[], index: number): Result
}

interface Call<Input, Result> {
  readonly input: Input
  resolve(result: Result): void
  reject(error: unknown): void
}

/** Sends a tick's calls in one script per partition. */
export class BatchedScript<Input, Result> {
  private batchers: Batcher<Call<Input, Result>>[] | undefined = undefined

  constructor(
    private readonly space: PatternSpace,
    private readonly plan: BatchPlan<Input, Result>,
  ) {}

  /** `routeKey` chooses the partition. */
  call(routeKey: string, input: Input): Promise<Result> {
    const { link } = this.space
    if (this.batchers === undefined) {
      // Asked first, since it may learn the topology at once, and a call that waited would then be overtaken.
      const ready = link.ready()
      if (link.topology === undefined) return ready.then(() => this.call(routeKey, input))
      this.batchers = this.space
        .prefixes(link.topology)
        .map((prefix) => new Batcher((calls) => void this.send(prefix, calls)))
    }
    const batcher = this.batchers[partitionOf(routeKey, this.batchers.length)]
    return new Promise((resolve, reject) => batcher?.add({ input, resolve, reject }))
  }

  private async send(prefix: string, calls: Call<Input, Result>[]): Promise<void> {
    const { plan, space } = this
    const keys: string[] = []
    const args = plan.settings?.slice() ?? []
    try {
      for (const { input } of calls) plan.add(input, prefix, keys, args)
      const reply = await (plan.effectMs === undefined
        ? space.link.run(plan.script, keys, args)
        : space.receipts.run(plan.script, prefix, keys, args, plan.effectMs))
      if (!Array.isArray(reply)) throw wrongReply()
      let index = 0
      for (const call of calls) call.resolve(plan.read(reply, index++))
    } catch (error) {
      for (const call of calls) call.reject(error)
    }
  }
}

/** Reads a script's 1 or 0. */
export const readFlag = (reply: unknown[], index: number) => reply[index] === 1
