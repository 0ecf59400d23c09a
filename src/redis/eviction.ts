import type { StoreError } from '../errors.js'
import { serverPace, setTimer } from '../time/clock.js'
import { Call } from './call.js'
import type { StoreEvents } from './events.js'
import { parseInfo } from './handshake.js'
import type { RedisLink } from './link.js'
import type { Router } from './router.js'

const RETRY_MS = 1000

async function readPolicies(link: RedisLink, router: Router): Promise<(string | undefined)[]> {
  if (link.partitions === undefined) await router.dispatch(new Call(false, ''))
  const ask = (tag: string) => router.dispatch(new Call(false, link.keyPrefix + tag, 'info', ['memory']))
  const replies = await Promise.all(link.partitions?.map(ask) ?? [])
  return replies.map((reply) => /^[\w-]+$/.exec(parseInfo(reply).get('maxmemory_policy') ?? '')?.[0])
}

/** Warns if the server may evict. If Redis is away it asks again later, and if INFO is denied it says nothing. */
export async function checkEviction(link: RedisLink, router: Router, events: StoreEvents, feature: string) {
  const policies = await readPolicies(link, router).catch(({ reason }: StoreError) => {
    const retry = () => void checkEviction(link, router, events, feature)
    if (reason === 'outage') setTimer(serverPace, retry, RETRY_MS)
    return []
  })
  const policy = policies.find((name) => name !== undefined && name !== 'noeviction')
  if (policy === undefined) return
  const message =
    `Redis has maxmemory-policy ${policy}, so when memory is short it may evict keys that ${feature} ` +
    'cannot do without. Set maxmemory-policy to noeviction, or use a separate server.'
  events.announce({ type: 'warning', code: 'EVICTION_POLICY', message }, 'EVICTION_POLICY', message)
}
