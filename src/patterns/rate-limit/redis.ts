// Keys start with sb-limit:NAME:{TAG}:, and the 1 in each is the format version. A Cluster has 16 tags.
//   s1:PER_MS:KEY  Each group's end and count, in MessagePack: 21 pairs at most. It expires with the last group.
//   f1:PER_MS:KEY  The window's end and its count, as two doubles. It expires with the window.
//   b1:PER_MS:KEY  A time, and the tokens missing then times PER_MS, as two doubles. It expires when the bucket is full.
import type { RedisLink } from '../../redis/link.js'
import type { Script } from '../../redis/script.js'
import { PatternSpace, type Plan } from '../space.js'
import { type Counts, type RateLimitResult, type Rule, sliceMs, verdict } from './rule.js'
import { SCRIPTS } from './scripts.js'

export function redisCounts(link: RedisLink, name: string, rule: Rule): Counts {
  link.warnUnlessNoEviction('rate limits')
  const { algorithm, limit, perMs } = rule
  const space = new PatternSpace(link, 'sb-limit', name)
  const format = `${algorithm[0]}1:${perMs}:`
  const settings = [limit, perMs, sliceMs(rule)].map(String)
  const planOf = (script: Script): Plan<number, RateLimitResult> => ({
    script,
    request(calls, prefix) {
      const start = prefix + format
      const costs = calls.some(({ input }) => input !== 1) ? calls.map(({ input }) => String(input)) : []
      return [calls.map(({ key }) => start + link.escapeKey(key)), settings.concat(costs)]
    },
    // A host with Lua 5.4 may give a float as text.
    read: (reply, index) =>
      verdict(Number(reply[3 * index]), Number(reply[3 * index + 1]), Number(reply[3 * index + 2])),
  })
  const [spend, peek] = [planOf(SCRIPTS[algorithm].spend), planOf(SCRIPTS[algorithm].peek)]
  return (key, cost, spends) => space.call(spends ? spend : peek, key, cost)
}
