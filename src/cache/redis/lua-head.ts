import { luaScript } from '../../redis/script.js'

/** Short, so that others take over within 2 s from a holder that died. Renewed while the load runs. */
export const LEASE_MS = 1700
export const FENCE_MS = 10_000
export const RENEW_EVERY_MS = 450
/** Opens each stored string. A reader treats any other format as a miss. */
export const FORMAT = 'sb1'

/**
 * The start of each of the cache's scripts: one partition's shared state.
 *
 * - The head holds a random epoch, and the sequence number of the latest invalidation. Values and leases
 *   carry both from when their load was allowed. A lost head means a new epoch, which invalidates them all.
 * - The marks hold the sequence number at which each tag or resource was last invalidated.
 * - The log holds the latest invalidations, for instances that missed a message.
 *
 * Sequence numbers are microseconds, so they rise across a failover and tell when a change happened.
 * KEYS: head, marks, log, then entries. ARGV[1]: channel, client id and any settings, separated by tabs.
 * The last argument is the request's number, which the rest of a script does not see.
 */
export const HEAD_LUA = String.raw`${luaScript('').source}
local HEAD, MARKS, LOG = KEYS[1], KEYS[2], KEYS[3]
local request = table.remove(ARGV)
local LOG_LENGTH, LOG_MS, SHORTEST_MEMORY_MS = 1024, 60000, 60000
local find, match, sub, concat, max = string.find, string.match, string.sub, table.concat, math.max
local channel, client, settings = match(ARGV[1], '^([^\t]*)\t([^\t]*)\t?(.*)')

local function int(number) return string.format('%d', number) end

local nowMicros = time[1] * 1000000 + time[2]

local stored = redis.call('MGET', unpack(KEYS))
local epoch, seq, lastClear, lastTag, longestLife
if stored[1] and not stored[2] and not stored[3] then
  epoch, seq, lastClear, lastTag, longestLife = match(stored[1], '^${FORMAT}\t(%w+)\t(%d+)\t(%d+)\t(%d+)\t(%d+)$')
end
seq, lastClear, lastTag = tonumber(seq or 0), tonumber(lastClear or 0), tonumber(lastTag or 0)
longestLife = tonumber(longestLife or 0)

local isHeadNew, isHeadChanged, headUntil, message = false, false, 0, ''

-- The head and the marks must outlive all that they vouch for.
local function keepHeadUntil(deadline)
  if not epoch then
    epoch, seq, isHeadNew = sub(redis.sha1hex(client .. int(nowMicros)), 1, 12), nowMicros, true
    if stored[1] or stored[2] or stored[3] or redis.call('EXISTS', MARKS, LOG) > 0 then
      redis.call('DEL', MARKS, LOG)
    end
  end
  headUntil = max(headUntil, deadline)
end

-- A full server refuses a script only at its first write, and only if that one may take memory.
local function allowWhenFull() redis.call('PEXPIREAT', HEAD, 1, 'GT') end

local function announce(changes)
  local previous = seq
  seq, isHeadChanged = max(seq + 1, nowMicros), true
  message = concat({ HEAD, epoch, int(previous), int(seq), changes }, '\t')
  if redis.call('LPUSH', LOG, message) > LOG_LENGTH + 32 then redis.call('LTRIM', LOG, 0, LOG_LENGTH - 1) end
  redis.call('PEXPIRE', LOG, int(math.min(LOG_MS, max(longestLife, 1000))))
  redis.pcall('PUBLISH', channel, message)
end

-- The reply is one string: the request's number and the time, the head, this call's own message, then a line for each result.
local function finish(results)
  local head = epoch and stored[1] or ''
  if isHeadNew or isHeadChanged then
    head = concat({ '${FORMAT}', epoch, int(seq), int(lastClear), int(lastTag), int(longestLife) }, '\t')
  end
  if isHeadNew then
    redis.call('SET', HEAD, head, 'PXAT', int(headUntil))
  elseif headUntil > 0 then
    if isHeadChanged then redis.call('SET', HEAD, head, 'KEEPTTL') end
    redis.call('PEXPIREAT', HEAD, int(headUntil), 'GT')
  end
  if headUntil > 0 and lastClear + lastTag > 0 then
    redis.call('PEXPIREAT', MARKS, int(redis.call('PEXPIRETIME', HEAD)))
  end
  return request .. ' ' .. int(now) .. '\n' .. head .. '\n' .. message .. '\n' .. concat(results, '\n')
end
`

/** Invalidates tags (`t…`) or resources (`c…`). ARGV[2]: how long to remember it. ARGV[3…]: the marks. */
export const MARK_SCRIPT = {
  source: String.raw`${HEAD_LUA}
allowWhenFull()
keepHeadUntil(now + ARGV[2])

-- The empty member holds, negated, the number before which marks may be missing.
redis.call('ZADD', MARKS, 'NX', int(-max(lastClear, lastTag)), '')
redis.call('PEXPIREAT', MARKS, int(headUntil), 'NX')
local horizon = nowMicros - max(longestLife, SHORTEST_MEMORY_MS, tonumber(ARGV[2])) * 1000
local old = redis.call('ZRANGE', MARKS, 1, int(horizon), 'BYSCORE', 'LIMIT', 0, 64, 'WITHSCORES')
if #old > 0 then
  redis.call('ZADD', MARKS, 'LT', int(-old[#old]), '')
  redis.call('ZREMRANGEBYRANK', MARKS, 1, #old / 2)
end

announce(concat(ARGV, '\t', 3))
for i = 3, #ARGV do
  redis.call('ZADD', MARKS, int(seq), ARGV[i])
  if sub(ARGV[i], 1, 1) == 't' then lastTag = seq else lastClear = seq end
end
return finish({})
`,
}

/** Returns the logged messages after the sequence number ARGV[2], newest first. */
export const CATCH_UP_SCRIPT = {
  source: String.raw`${HEAD_LUA}
local cursor, missed = tonumber(ARGV[2]), {}
if seq <= cursor then return finish(missed) end
for from = 0, LOG_LENGTH - 1, 32 do
  local page = redis.call('LRANGE', LOG, from, from + 31)
  for _, logged in ipairs(page) do
    missed[#missed + 1] = logged
    if tonumber(match(logged, '^[^\t]*\t%w+\t(%d+)') or 0) <= cursor then return finish(missed) end
  end
  if #page < 32 then break end
end
return finish(missed)
`,
}
