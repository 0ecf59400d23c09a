import { ignore } from '../ignore.js'
import { serverPace, setTimer } from '../time/clock.js'
import { Call } from './call.js'
import type { Dispatcher } from './dispatcher.js'
import type { StoreEvents } from './events.js'
import { partitionTags } from './keys.js'

const RETRY_MS = 1000

/** The policy of each shard that shows it. Undefined if some shard could not be asked. */
async function readPolicies(dispatcher: Dispatcher): Promise<string[] | undefined> {
  const { driver } = dispatcher
  const ask = (routeKey: string) =>
    dispatcher.dispatch(new Call('background', routeKey, 'info', ['memory'], undefined)).catch(ignore)
  if (driver.topology === undefined) await ask('')
  if (driver.topology === undefined) return undefined
  const keyOfShard = new Map(partitionTags(driver.topology).map((tag) => [driver.shardOf(tag), tag]))
  const replies = await Promise.all([...keyOfShard.values()].map(ask))
  const isUnanswered = (routeKey: string, i: number) =>
    replies[i] === undefined && dispatcher.isFailing(routeKey)
  if ([...keyOfShard.values()].some(isUnanswered)) return undefined
  return replies.flatMap((reply) => /^maxmemory_policy:([\w-]+)/m.exec(String(reply))?.[1] ?? [])
}

/** Warns if the server may evict. If Redis is away it asks again later, and if INFO is denied it says nothing. */
export async function checkEviction(
  dispatcher: Dispatcher,
  events: StoreEvents,
  feature: string,
): Promise<void> {
  if (dispatcher.isClosed) return
  const policies = await readPolicies(dispatcher)
  if (policies === undefined) {
    setTimer(serverPace, () => void checkEviction(dispatcher, events, feature), RETRY_MS)
    return
  }
  const policy = policies.find((name) => name !== 'noeviction')
  if (policy === undefined) return
  const message =
    `Redis has maxmemory-policy ${policy}, so when memory is short it may evict keys that ${feature} ` +
    'cannot do without. Set maxmemory-policy to noeviction, or use a separate server.'
  events.emit({ type: 'warning', code: 'EVICTION_POLICY', message })
  events.warnIfUnheard('warning', 'EVICTION_POLICY', message)
}
