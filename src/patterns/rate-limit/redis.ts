import { escapeKey } from '../../redis/keys.js'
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
      keys.push(prefix + format + escapeKey(key))
      if (cost === 1) return
      while (args.length < settings.length + keys.length - 1) args.push('1')
      args.push(String(cost))
    },
    read: (reply, index) =>
      verdict(reply[3 * index] as number, reply[3 * index + 1] as number, reply[3 * index + 2] as number),
  }
  const spends = new BatchedScript(space, { ...plan, script: SCRIPTS[algorithm].spend, effectMs: perMs })
  const peeks = new BatchedScript(space, { ...plan, script: SCRIPTS[algorithm].peek })
  return {
    spend: (key, cost) => spends.call(key, { key, cost }),
    peek: (key, cost) => peeks.call(key, { key, cost }),
  }
}
