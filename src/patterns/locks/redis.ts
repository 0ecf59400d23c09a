import { escapeKey } from '../../redis/keys.js'
import type { RedisLink } from '../../redis/link.js'
import type { Clock } from '../../time/clock.js'
import { BatchedScript, PatternSpace, readFlag } from '../batched-script.js'
import { once } from '../receipts.js'
import type { Claim, Holders } from './holders.js'
import { WaitingLines } from './waiting.js'

/** KEYS: the last fencing token, then the locks. ARGV: the token's TTL, then an owner and a TTL per lock. */
const ACQUIRE = {
  source: `
-- Starting from the time in microseconds, tokens rise even after the last one has expired or been lost.
local time = redis.call('TIME')
local token = math.max(tonumber(redis.call('GET', KEYS[1])) or 0, time[1] * 1000000 + time[2])
local answers, isAnyGranted = {}, false
for i = 1, #KEYS - 1 do
  local key, owner = KEYS[i + 1], ARGV[2 * i]
  -- A resent command finds its own claim.
  if redis.call('SET', key, owner, 'NX', 'PX', ARGV[2 * i + 1]) or redis.call('GET', key) == owner then
    token, isAnyGranted = token + 1, true
    answers[i] = token
  else
    answers[i] = 0
  end
end
if isAnyGranted then redis.call('SET', KEYS[1], string.format('%d', token), 'PX', ARGV[1]) end
return answers`,
}

/** KEYS: the locks. ARGV: an owner and a TTL per lock. */
const EXTEND = {
  source: `
local answers = {}
for i, key in ipairs(KEYS) do
  answers[i] = redis.call('GET', key) == ARGV[2 * i - 1] and 1 or 0
  if answers[i] == 1 then redis.call('PEXPIRE', key, ARGV[2 * i], 'GT') end
end
return answers`,
}

/** KEYS: the locks. ARGV: their owners. */
const RELEASE = once(`
local answers = redis.call('MGET', unpack(KEYS))
for i, key in ipairs(KEYS) do
  answers[i] = answers[i] == ARGV[i] and redis.call('DEL', key) or 0
end
return answers`)

const FIRST_POLL_MS = 4
const LONGEST_POLL_MS = 64

const lockKey = (prefix: string, key: string) => `${prefix}l1:${escapeKey(key)}`

function addClaim({ key, owner, ttlMs }: Claim, prefix: string, keys: string[], args: string[]): void {
  keys.push(lockKey(prefix, key))
  args.push(owner, String(ttlMs))
}

export function redisHolders(link: RedisLink, name: string, ttlMs: number, clock: Clock): Holders {
  link.warnUnlessNoEviction('locks')
  const space = new PatternSpace(link, 'sb-lock', name)
  const acquires = new BatchedScript<Claim, number>(space, {
    script: ACQUIRE,
    settings: [String(ttlMs)],
    add(claim, prefix, keys, args) {
      if (keys.length === 0) keys.push(`${prefix}t1`)
      addClaim(claim, prefix, keys, args)
    },
    read: (reply, index) => Number(reply[index]),
  })
  const extensions = new BatchedScript(space, { script: EXTEND, add: addClaim, read: readFlag })
  const releases = new BatchedScript<Claim, boolean>(space, {
    script: RELEASE,
    // A second run can only get the answer wrong, and that matters only while the caller waits.
    effectMs: 0,
    add({ key, owner }, prefix, keys, args) {
      keys.push(lockKey(prefix, key))
      args.push(owner)
    },
    read: readFlag,
  })
  return {
    clock,
    lines: new WaitingLines(),
    acquire: (claim) => acquires.call(claim.key, claim),
    extend: (claim) => extensions.call(claim.key, claim),
    release: (claim) => releases.call(claim.key, claim),
    retryInMs: (_key, failures) =>
      Math.ceil((Math.min(FIRST_POLL_MS * 2 ** failures, LONGEST_POLL_MS) * (1 + Math.random())) / 2),
  }
}
