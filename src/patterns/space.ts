import { Batcher, ReplySize } from '../redis/batcher.js'
import { escapeName, partitionOf } from '../redis/keys.js'
import type { RedisLink } from '../redis/link.js'
import { Partitioned } from '../redis/partitioned.js'
import type { Script } from '../redis/script.js'
import { inGroups } from './groups.js'

/** One use of a verb. `key` chooses its partition. */
export interface Call<Input> {
  readonly key: string
  readonly input: Input
}

/** How many calls of one verb become one run of a script. */
export interface Plan<Input, Result> {
  readonly script: Script
  /** The script's keys, which start with `prefix`, and its arguments. */
  request(calls: Call<Input>[], prefix: string): [keys: string[], args: string[]]
  /** Picks the result of the call at `index` out of the script's reply. */
  read(reply: unknown[], index: number): Result
}

interface Queued {
  readonly key: string | undefined
  readonly input: unknown
  readonly plan: Plan<unknown, unknown>
  resolve(result: unknown): void
  reject(error: unknown): void
}

const haveOnePlan = (a: Queued, b: Queued) => a.plan === b.plan

/** A pattern's keys under one hash tag, and the calls that are on their way to them. */
export class Partition {
  private readonly replySize = new ReplySize()
  private readonly batcher = new Batcher<Queued>((calls) => {
    for (const group of inGroups(calls, haveOnePlan)) void this.send(group)
  })

  constructor(
    private readonly link: RedisLink,
    readonly prefix: string,
  ) {}

  add(call: Queued, bytes: number): void {
    this.batcher.add(call, bytes + this.replySize.estimate)
  }

  /** Runs a script after all earlier calls, and before all later ones. */
  run(script: Script, keys: string[], args: string[]): Promise<unknown> {
    const plan: Queued['plan'] = { script, request: () => [keys, args], read: (reply) => reply }
    return new Promise((resolve, reject) => this.add({ key: undefined, input: 0, plan, resolve, reject }, 0))
  }

  private async send(calls: Queued[]): Promise<void> {
    const { plan, key } = calls[0] as Queued
    try {
      const [keys, args] = plan.request(calls as Call<unknown>[], this.prefix)
      const reply = (await this.link.run(plan.script, keys, args)) as unknown[]
      if (key !== undefined) this.replySize.observe(reply)
      let index = 0
      for (const call of calls) call.resolve(plan.read(reply, index++))
    } catch (error) {
      for (const call of calls) call.reject(error)
    }
  }
}

/** One named pattern in Redis. A tick's calls go in a script for each verb and partition, in order for each key. */
export class PatternSpace extends Partitioned<Partition> {
  constructor(link: RedisLink, family: string, name: string) {
    super(link, (tag) => new Partition(link, `${link.keyPrefix}${family}:${escapeName(name)}:${tag}:`))
  }

  /** `bytes` is about how much the call sends, if that can be much. */
  call<Input, Result>(plan: Plan<Input, Result>, key: string, input: Input, bytes = 0): Promise<Result> {
    return new Promise((resolve, reject) => {
      const call = { key, input, plan, resolve, reject }
      const partition = this.of(key)
      if (partition !== undefined) partition.add(call, bytes)
      // Not `waitFor`, whose one more step would let `everywhere` overtake this.
      else this.all().then((all) => all[partitionOf(key, all.length)]?.add(call, bytes), reject)
    })
  }

  /** Starts `work` on each partition, in turn with the other calls. */
  async everywhere<Result>(work: (partition: Partition) => Result): Promise<Awaited<Result>[]> {
    return await Promise.all((this.known ?? (await this.all())).map(work))
  }
}

/** Reads a script's 1 or 0. */
export const readFlag = (reply: unknown[], index: number) => reply[index] === 1
