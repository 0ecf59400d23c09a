import { luaScript, type Script } from '../../../redis/script.js'
import { LOG_LENGTH, MAX_LOGGED_BYTES, MAX_MARKS, SHORTEST_MEMORY_MS } from '../limits.js'
import { FORMAT, FRACTION, REPLY_FIELDS, RESULT, WAKE } from '../protocol.js'
import { CLAIM_LUA, OPERATIONS_LUA } from './operations.js'
import { HOLD_LAYOUT, PARTITION, PROFILE_RECORD, STATE_LUA } from './state.js'

/** Runs the operations in order, but the claims last. The operations without a key come after all with one. */
const RUN_LUA = `
local results, claimKeys, position = {}, {}, 0
while request[at] do
  local verb = request[at]
  position = position + 1
  if isFull == nil and verb ~= 'sync' then prepareToWrite() end
  if verb == 'claim' then
    -- Until it has run, its result is where it is in the request, negated.
    claimKeys[#claimKeys + 1], results[position], at = KEYS[4 + position], -at, at + 3
  else
    results[position] = operate(verb, KEYS[4 + position]) or ${RESULT.refused}
  end
end

local removed
for key, text in pairs(texts) do
  if text then
    redis.call('SET', key, text, 'PXAT', tills[key])
  else
    removed = removed or {}
    removed[#removed + 1] = key
  end
end
if removed then redis.call('UNLINK', unpack(removed)) end

if #claimKeys > 0 then
  ${CLAIM_LUA}
  local mayHaveValue = redis.call('EXISTS', unpack(claimKeys)) > 0
  for i, result in ipairs(results) do
    if type(result) == 'number' and result < 0 then
      results[i] = claim(KEYS[4 + i], request[1 - result], request[2 - result], mayHaveValue)
    end
  end
end
`

/** The member that is named after the epoch holds, negated, the number up to which marks may be missing. */
const MARKS_LUA = `
if next(marked) then
  local memoryMs = max(tagMemoryMs, ${SHORTEST_MEMORY_MS})
  redis.call('ZADD', MARKS, 'NX', whole(-lastTag), epoch)
  -- A score is the run's number, with the stage as its fraction. A transaction's mark does not hide another's
  -- that may still be pending.
  local scored = {}
  for member, stage in pairs(marked) do
    local before = stage ~= 'pending' and tonumber(redis.call('ZMSCORE', MARKS, member)[1] or 0) or 0
    local isPending = stage == 'pending' or (before % 1 == 0 and before > micros - pendingMs * 1000)
    scored[#scored + 1] = whole(clock) .. (isPending and '' or stage == 'open' and '${FRACTION.open}' or '${FRACTION.committed}')
    scored[#scored + 1] = member
  end
  redis.call('ZADD', MARKS, unpack(scored))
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
  local function withTimes(text, times)
    for name, till in pairs(times or NOTHING) do text = text .. struct.pack('>sd', name, till) end
    return text
  end
  local saved, deleted, lastHold, lastText = {}, {}
  if now >= sweepAt then
    local page = redis.call('HSCAN', STATE, sweepCursor, 'COUNT', '200')
    for i = 1, #page[2], 2 do
      local field, isValid, till = page[2][i], pcall(struct.unpack, '>d', page[2][i + 1])
      if field ~= 'partition' and field ~= 'format' and not (isValid and till > now) then deleted[#deleted + 1] = field end
    end
    sweepCursor, sweepAt = page[1], #deleted > 20 and now or now + 1000
  end
  for field, hold in pairs(changedHolds) do
    if hold and hold ~= lastHold then
      lastHold, lastText = hold, withTimes(struct.pack(${HOLD_LAYOUT}, hold.till, hold.first or 0, hold.last or 0,
        hold.busyUntil or 0, hold.isAwaited and 1 or 0, hold.followsFailure and 1 or 0), hold.fences)
    end
    if hold then
      saved[#saved + 1] = field
      saved[#saved + 1] = lastText
    else
      deleted[#deleted + 1] = field
    end
  end
  if isProfileChanged then
    saved[#saved + 1] = fields[2]
    saved[#saved + 1] = withTimes(struct.pack(${PROFILE_RECORD.layout}, ${PROFILE_RECORD.fields}), profile.versions)
  end

  if isHeadChanged then head = string.format('${FORMAT} %s %d %d %d ', epoch, seq, lastClear, lastTag) end
  local record = withTimes(struct.pack(${PARTITION.layout}, ${PARTITION.fields}), bypasses)
  if #deleted > 0 then redis.call('HDEL', STATE, unpack(deleted)) end
  redis.call('HSET', STATE, 'partition', record, unpack(saved))
  if isExtended then redis.call('PEXPIREAT', STATE, whole(keptUntil)) end
  if isExtended or isHeadChanged then redis.call('SET', HEAD, head, 'PXAT', whole(keptUntil)) end
end

local otherVersions = NOTHING
for other in pairs(profile.versions) do
  if other ~= version then otherVersions = { other, unpack(otherVersions) } end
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
