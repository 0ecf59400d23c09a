import { BatchedScript, PatternSpace } from '../../patterns/batched-script.js'
import { escapeKey, escapeName } from '../../redis/keys.js'
import type { RedisLink } from '../../redis/link.js'
import type { Shelf } from './shelf.js'

const [READ, DELETE, PERSIST] = ['r', 'd', 'p']

/** One script for all three verbs, so calls act in the order they were made. ARGV: verb or TTL, text. */
const STEPS = {
  source: `
local answers = {}
for i, key in ipairs(KEYS) do
  local verb, text = ARGV[2 * i - 1], ARGV[2 * i]
  if verb == '${READ}' then answers[i] = redis.call('GET', key)
  elseif verb == '${DELETE}' then answers[i] = redis.call('DEL', key)
  elseif verb == '${PERSIST}' then answers[i] = redis.call('SET', key, text)
  else answers[i] = redis.call('SET', key, text, 'PX', verb) end
end
return answers`,
}

/** Deletes one page of the keys that start with KEYS[1], and answers the next cursor. */
const CLEAR_SOME = {
  source: String.raw`
local pattern = string.gsub(KEYS[1], '[%*%?%[%]\\]', '\\%0') .. '*'
local page = redis.call('SCAN', ARGV[1], 'MATCH', pattern, 'COUNT', 1000)
for _, key in ipairs(page[2]) do redis.call('UNLINK', key) end
return page[1]`,
}

type Step = readonly [key: string, verb: string, text: string]

export function redisShelf(link: RedisLink, name: string, namespace: string): Shelf {
  const space = new PatternSpace(link, 'sb-keyv', name)
  const stem = `v1:${escapeName(namespace)}:`
  const steps = new BatchedScript<Step, unknown>(space, {
    script: STEPS,
    add([key, verb, text], prefix, keys, args) {
      keys.push(prefix + stem + escapeKey(key))
      args.push(verb, text)
    },
    read: (reply, index) => reply[index],
  })
  const run = (key: string, verb: string, text = '') => steps.call(key, [key, verb, text])

  async function clearIn(prefix: string): Promise<void> {
    let cursor = '0'
    do cursor = String(await link.run(CLEAR_SOME, [prefix + stem], [cursor]))
    while (cursor !== '0')
  }

  return {
    get: (key) => run(key, READ).then((text) => (typeof text === 'string' ? text : undefined)),
    set: (key, text, ttlMs) => run(key, ttlMs === Infinity ? PERSIST : String(ttlMs), text),
    delete: async (key) => (await run(key, DELETE)) === 1,
    async clear() {
      const prefixes = space.prefixes(link.topology ?? (await link.ready()))
      await Promise.all(prefixes.map(clearIn))
    },
  }
}
