// A bypass fences all of a resource's keys in Redis. So it binds every process that asks for a lease, whenever that
// process started, and ends by the server's clock.
import { Operation, type Partition } from '../backends/redis/partition.js'
import { type Bypasses, NO_SUBJECT } from '../backends/redis/protocol.js'
import { escapeName, unescapeKey } from '../redis/keys.js'
import type { Visit } from './visit.js'

export interface Bypassed {
  readonly resource: string
  /** 0 once it has been ended. */
  readonly bypassedMs: number
  readonly nearLagMs: number | null
}

/** It replaces the resource's earlier bypass. At 0 ms, it only ends that. */
export async function bypass(visit: Visit, resourceName: string, ms: number): Promise<Bypassed> {
  const resource = await visit.resource(resourceName)
  const subject = { ...NO_SUBJECT, resource: escapeName(resource.name) }
  await visit.namespace.everywhere(subject, ['bypass', ms])
  // No value can be stored any more, so this leaves none: not in Redis, not near, and not inside another value.
  if (ms > 0) await visit.shelf(resource).clear()
  return { resource: resource.name, bypassedMs: ms, nearLagMs: resource.terms?.nearLagMs ?? null }
}

/** How long each bypassed resource stays so, by the partitions that answer. */
export async function readBypasses(partitions: readonly Partition[]): Promise<Map<string, number>> {
  const remaining = new Map<string, number>()
  const ask = async (partition: Partition) => {
    const list = new Operation(NO_SUBJECT, undefined, ['listBypasses'])
    await partition.submit(list)
    for (const [escaped, ms] of list.result as unknown as Bypasses) {
      const name = unescapeKey(escaped)
      remaining.set(name, Math.max(ms, remaining.get(name) ?? 0))
    }
  }
  await Promise.allSettled(partitions.map(ask))
  return remaining
}
