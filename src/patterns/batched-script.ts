import { Batcher, ReplySize } from '../redis/batcher.js'
import { escapeName } from '../redis/keys.js'
import type { RedisLink } from '../redis/link.js'
import { Partitioned } from '../redis/partitioned.js'
import type { Script } from '../redis/script.js'

/** The keys of one named pattern in Redis. */
export class PatternSpace {
  private readonly stem: string

  constructor(
    readonly link: RedisLink,
    family: string,
    name: string,
  ) {
    this.stem = `${link.keyPrefix}${family}:${escapeName(name)}:`
  }

  /** How the keys of a partition start. */
  prefixOf(tag: string): string {
    return `${this.stem}${tag}:`
  }

  async prefixes(): Promise<string[]> {
    return (await this.link.ready()).map((tag) => this.prefixOf(tag))
  }
}

/** How many calls of one kind become one run of a script. */
export interface BatchPlan<Input, Result> {
  readonly script: Script
  /** The arguments that come first, whatever the calls. */
  readonly settings?: readonly string[]
  /** Adds one call's keys, which start with `prefix`, and its arguments. */
  add(input: Input, prefix: string, keys: string[], args: string[]): void
  /** About how many bytes the call sends, if that can be many. */
  bytes?(input: Input): number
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
  private readonly replySize = new ReplySize()
  private readonly batchers: Partitioned<Batcher<Call<Input, Result>>>

  constructor(
    private readonly space: PatternSpace,
    private readonly plan: BatchPlan<Input, Result>,
  ) {
    this.batchers = new Partitioned(space.link, (tag) => {
      const prefix = space.prefixOf(tag)
      return new Batcher((calls) => void this.send(prefix, calls))
    })
  }

  /** `routeKey` chooses the partition. */
  call(routeKey: string, input: Input): Promise<Result> {
    return new Promise((resolve, reject) => {
      const call = { input, resolve, reject }
      const bytes = (this.plan.bytes?.(input) ?? 0) + this.replySize.estimate
      const batcher = this.batchers.of(routeKey)
      if (batcher !== undefined) batcher.add(call, bytes)
      else this.batchers.waitFor(routeKey).then((found) => found.add(call, bytes), reject)
    })
  }

  private async send(prefix: string, calls: Call<Input, Result>[]): Promise<void> {
    const { plan, space } = this
    const keys: string[] = []
    const args = plan.settings?.slice() ?? []
    try {
      for (const { input } of calls) plan.add(input, prefix, keys, args)
      const reply = (await space.link.run(plan.script, keys, args)) as unknown[]
      this.replySize.observe(reply)
      let index = 0
      for (const call of calls) call.resolve(plan.read(reply, index++))
    } catch (error) {
      for (const call of calls) call.reject(error)
    }
  }
}

/** Reads a script's 1 or 0. */
export const readFlag = (reply: unknown[], index: number) => reply[index] === 1
