// Keys are sb-keyv:NAME:{TAG}:v1:NAMESPACE:KEY, where v1 is the format version. Each holds one entry's text.
import { explain, ReplyError } from '../../redis/faults.js'
import { escapeName, unescapeKey } from '../../redis/keys.js'
import type { RedisLink } from '../../redis/link.js'
import { type Partition, PatternSpace, type Plan } from '../space.js'
import type { Texts } from './texts.js'

const [READ, DELETE, PERSIST] = ['r', 'd', 'p']

/**
 * One script for all three verbs, since a tick has them mixed. ARGV: verb or TTL, text. A write that a full
 * server refuses answers with that error in a list, so that it fails no call beside it.
 */
const STEPS = {
  source: `
local function set(...)
  local reply = redis.pcall('SET', ...)
  if reply.err and not string.find(reply.err, 'OOM') then error(reply) end
  return reply.err and { reply.err } or 1
end

local answers = {}
for i, key in ipairs(KEYS) do
  local verb, text = ARGV[2 * i - 1], ARGV[2 * i]
  if verb == '${READ}' then answers[i] = redis.call('GET', key)
  elseif verb == '${DELETE}' then answers[i] = redis.call('DEL', key)
  elseif verb == '${PERSIST}' then answers[i] = set(key, text)
  else answers[i] = set(key, text, 'PX', verb) end
end
return answers`,
}

/**
 * Gives the next cursor, and what follows KEYS[1] in a page of the keys that start with it. It is a script
 * so that it goes to the shard that holds them, and it touches none of them. KEYS[2] never exists, so a
 * Cluster holds the script back while the slot is half moved.
 */
const LIST_SOME = {
  source: String.raw`
local pattern = string.gsub(KEYS[1], '[%*%?%[%]\\]', '\\%0') .. '*'
local page = redis.call('SCAN', ARGV[1], 'MATCH', pattern, 'COUNT', '1000')
for i, key in ipairs(page[2]) do page[2][i] = string.sub(key, #KEYS[1] + 1) end
return page`,
}

async function* scan(partition: Partition, stem: string): AsyncIterable<string[]> {
  const start = partition.prefix + stem
  let cursor = '0'
  do {
    const page = await partition.run(LIST_SOME, [start, `${start}%`], [cursor])
    const [next, keys] = page as [string, string[]]
    yield keys.map(unescapeKey)
    cursor = next
  } while (cursor !== '0')
}

/** Gives the function that opens each of the maps that are called `name`. */
export function redisTexts(link: RedisLink, name: string): (namespace: string) => Texts {
  const space = new PatternSpace(link, 'sb-keyv', name)
  const steps: Plan<{ stem: string; verb: string; text: string }, unknown> = {
    script: STEPS,
    request(calls, prefix) {
      const args: string[] = []
      for (const { input } of calls) args.push(input.verb, input.text)
      return [calls.map(({ key, input }) => prefix + input.stem + link.escapeKey(key)), args]
    },
    read: (reply, index) => reply[index],
  }

  return (namespace) => {
    const stem = `v1:${escapeName(namespace)}:`
    const run = (key: string, verb: string, text = '') =>
      space.call(steps, key, { stem, verb, text }, text.length)
    return {
      get: (key) => run(key, READ).then((text) => (typeof text === 'string' ? text : undefined)),
      async set(key, text, ttlMs) {
        const answer = await run(key, ttlMs === Infinity ? PERSIST : String(ttlMs), text)
        if (Array.isArray(answer)) throw link.events.report(explain(new ReplyError(answer[0])), true)
      },
      delete: async (key) => (await run(key, DELETE)) === 1,
      async *keyPages() {
        for (const pages of await space.everywhere((partition) => scan(partition, stem))) yield* pages
      },
      async clear() {
        await space.everywhere(async (partition) => {
          for await (const keys of scan(partition, stem))
            await Promise.all(keys.map((key) => run(key, DELETE)))
        })
      },
    }
  }
}
