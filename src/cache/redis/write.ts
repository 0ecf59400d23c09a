import type { TableKey } from '../../memory/table.js'
import type { Trust } from '../../policy/details.js'
import type { Snapshot } from '../snapshot.js'
import { Hold, type Lease, leaseIn } from './lease.js'
import type { Reply } from './partition.js'
import type { RedisTier } from './tier.js'

/** One invalidation or write, as Redis sees it: fences if it is a write, then a drop of each key. */
export class RedisWrite {
  private token = ''
  private holds: Hold[] = []
  private lease: Lease | undefined = undefined
  private fencedAt = 0

  constructor(
    private readonly tier: RedisTier,
    private readonly keys: TableKey[],
  ) {}

  /** With a lease, the one key can be given its new value, unless something else touches it first. */
  fence(wantsLease: boolean): Promise<void> {
    const { tier } = this
    const token = tier.newToken()
    this.token = token
    this.holds = this.keys.map((key) => new Hold(key, token))
    for (const hold of this.holds) tier.hold(hold)
    return this.send(this.keys, `fence\t${token}\t${wantsLease ? 'lease' : ''}`, (key, result) => {
      this.lease = leaseIn(result, key, token)
      this.fencedAt = tier.core.clock.now()
    })
  }

  drop(snapshot?: Snapshot, keep?: (trust: Trust) => void): Promise<void> {
    const { tier, lease, token } = this
    for (const hold of this.holds) tier.release(hold)
    // The value is dated from the call, which was at most until `fencedAt` before the lease was granted.
    const offer = lease && snapshot ? tier.offerOf(lease, snapshot, this.fencedAt) : undefined
    const done = (_: TableKey, result: string, reply: Reply) => {
      const stored = lease && snapshot ? tier.outcomeOf(result, reply, snapshot) : undefined
      if (typeof stored === 'object' && stored.trust) keep?.(stored.trust)
    }
    return this.send(
      this.keys,
      `drop\t${token}\t${offer ? snapshot?.lagMs : ''}`,
      done,
      (key) => this.dropLater(key),
      offer,
    )
  }

  /** Keeps trying to drop a key whose invalidation Redis did not confirm. */
  dropLater(key: TableKey): void {
    const { tier, token } = this
    const id = `k${tier.core.settings.name}\t${token}\t${key}`
    tier.namespace.backlog.add(tier.partitionOf(key), id, () => this.send([key], `drop\t${token}\t`))
  }

  /** Settles once every key has, so that all the failures are known by then. */
  private send(
    keys: TableKey[],
    command: string,
    onDone?: (key: TableKey, result: string, reply: Reply) => void,
    onFailed?: (key: TableKey) => void,
    offer?: string,
  ): Promise<void> {
    return new Promise((resolve, reject) => {
      let left = keys.length
      let failure: unknown
      const settle = () => (failure === undefined ? resolve() : reject(failure))
      if (left === 0) settle()
      for (const key of keys) {
        this.tier.submit({
          key,
          command,
          offer,
          done(result, reply) {
            onDone?.(key, result, reply)
            if (--left === 0) settle()
          },
          failed(error) {
            failure = error
            onFailed?.(key)
            if (--left === 0) settle()
          },
        })
      }
    })
  }
}
