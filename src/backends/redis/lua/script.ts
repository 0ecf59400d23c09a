import { luaScript, type Script } from '../../../redis/script.js'
import { LOG_LENGTH, MAX_LOGGED_BYTES, MAX_MARKS, SHORTEST_MEMORY_MS } from '../limits.js'
import { ARITIES, FORMAT, REPLY_FIELDS, REQUEST_FIELDS, RESULT, WAKE } from '../protocol.js'
import { OPERATIONS_LUA } from './operations.js'
import { STATE_LUA } from './state.js'

const arities = Object.entries(ARITIES).map(([verb, count]) => `${verb} = ${count}`)

/** Runs the operations in order, but the claims last. The operations without a key come after all with one. */
const RUN_LUA = `
local ARITIES = { ${arities.join(', ')} }
local results, claimKeys, claims, at = {}, {}, {}, ${REQUEST_FIELDS.length + 1}
local position = 0
while request[at] do
  local verb = request[at]
  position = position + 1
  local key = KEYS[4 + position]
  if isFull == nil and verb ~= 'sync' then prepareToWrite() end
  if verb == 'claim' then
    claimKeys[#claimKeys + 1], claims[position], results[position] = key, at, ${RESULT.refused}
  else
    results[position] = operations[verb](key, request[at + 1], request[at + 2], request[at + 3], request[at + 4])
      or ${RESULT.refused}
  end
  at = at + 1 + ARITIES[verb]
end

local removed = {}
for key, text in pairs(texts) do
  if text then redis.call('SET', key, text, 'PXAT', tills[key]) else removed[#removed + 1] = key end
end
if #removed > 0 then redis.call('UNLINK', unpack(removed)) end

if #claimKeys > 0 then
  local mayHaveValue = redis.call('EXISTS', unpack(claimKeys)) > 0
  for position = 1, #results do
    at = claims[position]
    if at then results[position] = claim(KEYS[4 + position], request[at + 1], request[at + 2], mayHaveValue) end
  end
end
`

/** The member that is named after the epoch holds, negated, the number up to which marks may be missing. */
const MARKS_LUA = `
if next(marked) then
  local memoryMs = max(tagMemoryMs, ${SHORTEST_MEMORY_MS})
  redis.call('ZADD', MARKS, 'NX', whole(-lastTag), epoch)
  redis.call('ZADD', MARKS, unpack(scoredMarks()))
  redis.call('PEXPIRE', MARKS, whole(memoryMs))
  local outdated = redis.call('ZRANGE', MARKS, '1', whole(micros - memoryMs * 1000), 'BYSCORE', 'LIMIT', '0', '256')
  local excess = max(#outdated, redis.call('ZCARD', MARKS) - 1 - ${MAX_MARKS})
  if excess > 0 then
    local newest = redis.call('ZRANGE', MARKS, whole(excess), whole(excess), 'WITHSCORES')[2]
    redis.call('ZADD', MARKS, 'LT', whole(-tonumber(newest)), epoch)
    redis.call('ZREMRANGEBYRANK', MARKS, '1', whole(excess))
  end
  lastTag = clock
end
`

/** Each notice names the one before it, so that whoever follows them can tell when one is missing. */
const ANNOUNCE_LUA = String.raw`
local previousSeq = seq
if #notices > 0 then
  seq, isHeadChanged = clock, true
  local message = concat({ HEAD, epoch, whole(previousSeq), whole(seq), client, concat(notices, '\t') }, '\t')
  local length = #message <= ${MAX_LOGGED_BYTES} and redis.call('LPUSH', LOG, message) or 0
  if length > ${LOG_LENGTH + 64} then redis.call('LTRIM', LOG, '0', '${LOG_LENGTH - 1}') end
  if length == 1 or now >= sweepAt then redis.call('PEXPIRE', LOG, '${SHORTEST_MEMORY_MS}') end
  redis.pcall('PUBLISH', channel, message)
end
if #woken > 0 then redis.pcall('PUBLISH', channel, HEAD .. '\t${WAKE}\t' .. concat(woken, '\t')) end
`

/** Writes the state back. About once a second, it also looks for holds whose processes have died. */
const SAVE_LUA = `
if isChanged or isHeadChanged or isProfileChanged then
  prepareToWrite()
  local saved, deleted, packed = {}, {}, {}
  if now >= sweepAt then
    local page = redis.call('HSCAN', STATE, sweepCursor, 'COUNT', '200')
    for i = 1, #page[2], 2 do
      local field = page[2][i]
      if field ~= 'partition' and field ~= 'format' and not readRecord(page[2][i + 1]) then deleted[#deleted + 1] = field end
    end
    sweepCursor, sweepAt = page[1], #deleted > 20 and now or now + 1000
  end
  for field in pairs(isHoldChanged) do
    local hold = holds[field]
    if hold then
      packed[hold] = packed[hold] or cmsgpack.pack(hold)
      saved[#saved + 1] = field
      saved[#saved + 1] = packed[hold]
    else
      deleted[#deleted + 1] = field
    end
  end
  if isProfileChanged then
    saved[#saved + 1] = fields[2]
    saved[#saved + 1] = cmsgpack.pack(profile)
  end

  if isHeadChanged then head = string.format('${FORMAT} %s %d %d %d ', epoch, seq, lastClear, lastTag) end
  local record = cmsgpack.pack(head, epoch, clock, seq, lastClear, lastTag, pastLostAt, storedServer, serverSince,
    fencedUntil, keptUntil, tagMemoryMs, sweepAt, sweepCursor, bypasses)
  if #deleted > 0 then redis.call('HDEL', STATE, unpack(deleted)) end
  redis.call('HSET', STATE, 'partition', record, unpack(saved))
  if isExtended then redis.call('PEXPIREAT', STATE, whole(keptUntil)) end
  if isExtended or isHeadChanged then redis.call('SET', HEAD, head, 'PXAT', whole(keptUntil)) end
end

local otherVersions = {}
for other, till in pairs(profile.versions) do
  if other ~= version and till > now then otherVersions[#otherVersions + 1] = other end
end
local clearedAt, unknownBefore, sharedWindowMs = profile.clearedAt, profile.unknownBefore, profile.windowMs
local dependantsMs = max(0, profile.dependantsUntil - now)
local serverChanges = isNewServer and 1 or 0
return { ${REPLY_FIELDS.join(', ')} }
`

/** The cache's one script. KEYS: a partition's head, state, marks and log, then a key for each operation. */
export const CACHE_SCRIPT: Script = {
  ...luaScript(STATE_LUA + OPERATIONS_LUA + RUN_LUA + MARKS_LUA + ANNOUNCE_LUA + SAVE_LUA),
  needs:
    'The cache needs +eval +evalsha +time +get +mget +getrange +set +exists +unlink +pexpire +pexpireat +hmget ' +
    '+hset +hdel +hscan +lpush +ltrim +lrange +zadd +zcard +zmscore +zrange +zremrangebyrank.',
}
