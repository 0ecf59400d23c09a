import type { RedisLink } from '../../redis/link.js'
import { BatchedScript, type BatchPlan, PatternSpace } from '../batched-script.js'
import { type Counts, type RateLimitResult, type Rule, sliceMs, verdict } from './rule.js'
import { SCRIPTS } from './scripts.js'

interface Request {
  readonly key: string
  readonly cost: number
}

export function redisCounts(link: RedisLink, name: string, rule: Rule): Counts {
  link.warnUnlessNoEviction('rate limits')
  const { algorithm, limit, perMs } = rule
  const space = new PatternSpace(link, 'sb-limit', name)
  const format = `${algorithm[0]}1:${perMs}:`
  const settings = [limit, perMs, sliceMs(rule)].map(String)
  const plan: Omit<BatchPlan<Request, RateLimitResult>, 'script'> = {
    settings,
    add({ key, cost }, prefix, keys, args) {
      keys.push(prefix + format + link.escapeKey(key))
      if (cost === 1) return
      while (args.length < settings.length + keys.length - 1) args.push('1')
      args.push(String(cost))
    },
    // A host with Lua 5.4 may give a float as text.
    read: (reply, index) =>
      verdict(Number(reply[3 * index]), Number(reply[3 * index + 1]), Number(reply[3 * index + 2])),
  }
  const spends = new BatchedScript(space, { ...plan, script: SCRIPTS[algorithm].spend })
  const peeks = new BatchedScript(space, { ...plan, script: SCRIPTS[algorithm].peek })
  return {
    spend: (key, cost) => spends.call(key, { key, cost }),
    peek: (key, cost) => peeks.call(key, { key, cost }),
  }
}
