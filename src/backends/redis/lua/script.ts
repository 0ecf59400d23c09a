import { luaScript, type Script } from '../../../redis/script.js'
import { LOG_LENGTH, MAX_LOGGED_BYTES, MAX_MARKS, MAX_VERSIONS, SHORTEST_MEMORY_MS } from '../limits.js'
import { FORMAT, FRACTION, REPLY_FIELDS, REQUEST_FIELDS, RESULT, WAKE } from '../protocol.js'
import { EFFECTS, EFFECTS_LUA } from './effects.js'
import { HELPERS_LUA } from './helpers.js'
import { OPERATIONS } from './operations.js'
import { HOLD_LAYOUT, LAST_CHANGE, PARTITION, PROFILE_RECORD, STATE_LUA } from './state.js'

const namesIn = (takes: string) => (takes === '' ? [] : takes.split(', '))
const ARGUMENTS = [...new Set(Object.values(OPERATIONS).flatMap(({ takes }) => namesIn(takes)))].join(', ')

/** Each takes its arguments from the request, and then decides. */
const BRANCHES = Object.entries(OPERATIONS).map(([verb, { takes, hasText, lua }]) => {
  const args = namesIn(takes).map((_, i) => `request[at + ${i + 1}]`)
  return `if verb == '${verb}' then
    ${takes && `${takes} = ${args.join(', ')}`}
    ${hasText ? 'text, nextText = ARGV[nextText], nextText + 1' : ''}
    at = at + ${args.length + 1}
    ${lua}
  `
})

/** Runs the operations in order, and then writes the values. Those without a key come after all with one. */
const RUN_LUA = `
local results, changedHolds, texts, tills, notices, woken = {}, {}, {}, {}, {}, {}
local at, position, nextText, pendingMs = ${REQUEST_FIELDS.length + 1}, 0, 2, 0
local marked, usesVersion, claimedValues, firstLease, stampId, stamp, tombstoneAt, tombstone, tombstoneTill
while request[at] do
  position = position + 1
  local verb, key = request[at], KEYS[4 + position]
  local fenceField = key and fields[2 + position + toUnversioned]
  local held, fences = holds[key] or NOTHING, (holds[fenceField] or NOTHING).fences
  local hold, result, text, ${ARGUMENTS}, ${EFFECTS} = held
  if isFull == nil and verb ~= 'sync' then isFull = findsFull(STATE) end
  ${BRANCHES.join('else')}end
  ${EFFECTS_LUA}
  if hold ~= held then holds[key], changedHolds[key] = hold, hold end
  results[position] = result or ${RESULT.refused}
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
`

/** Notes that a key has changed, and tells every invalidator that this version has values or leases. */
const PROFILE_LUA = `
if tombstoneAt and clock > changedBy then changedBy, profileMs = clock + 1000000, max(profileMs, ${SHORTEST_MEMORY_MS}) end
if (usesVersion or firstLease) and (versions[version] or 0) < now + lifeMs then
  -- Invalidators left no tombstones for a version that they did not know of.
  if not versions[version] and (version ~= '' or hadVersions) then unknownBefore = ${LAST_CHANGE} end
  local live, count = {}, 1
  for other, till in pairs(versions) do
    if other ~= version then live[other], count = till, count + 1 end
  end
  if count > ${MAX_VERSIONS} then
    live, clearedAt, lastClear, isHeadChanged = {}, max(clearedAt, clock - 1), max(lastClear, clock - 1), true
  end
  live[version] = now + math.ceil(lifeMs * 1.25)
  versions, profileMs = live, max(profileMs, live[version] - now)
end
`

/** The member that is named after the epoch holds, negated, the number up to which marks may be missing. */
const MARKS_LUA = `
if marked then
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
-- The head and the state must outlive all that they vouch for. A quarter more spares most runs this step.
partitionMs = max(partitionMs, profileMs)
for _, till in pairs(bypasses) do partitionMs = max(partitionMs, till - now) end
local isExtended = now + partitionMs > keptUntil
if isExtended then keptUntil = now + math.ceil(partitionMs * 1.25) end

if isChanged or isHeadChanged or isExtended or profileMs > 0 or next(changedHolds) then
  if isFull == nil then findsFull(STATE) end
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
    if hold == NOTHING then
      deleted[#deleted + 1] = field
    else
      if hold ~= lastHold then
        lastHold, lastText = hold, withTimes(struct.pack(${HOLD_LAYOUT}, hold.till, hold.first or 0, hold.last or 0,
          hold.busyUntil or 0, hold.isAwaited and 1 or 0, hold.followsFailure and 1 or 0), hold.fences)
      end
      saved[#saved + 1] = field
      saved[#saved + 1] = lastText
    end
  end
  if profileMs > 0 then
    profileTill = max(profileTill, now + profileMs)
    saved[#saved + 1] = fields[2]
    saved[#saved + 1] = withTimes(struct.pack(${PROFILE_RECORD.layout}, ${PROFILE_RECORD.fields}), versions)
  end

  if isHeadChanged then head = string.format('${FORMAT} %s %d %d %d ', epoch, seq, lastClear, lastTag) end
  local record = withTimes(struct.pack(${PARTITION.layout}, ${PARTITION.fields}), bypasses)
  if #deleted > 0 then redis.call('HDEL', STATE, unpack(deleted)) end
  redis.call('HSET', STATE, 'partition', record, unpack(saved))
  if isExtended then redis.call('PEXPIREAT', STATE, whole(keptUntil)) end
  if isExtended or isHeadChanged then redis.call('SET', HEAD, head, 'PXAT', whole(keptUntil)) end
end
`

const REPLY_LUA = String.raw`
local otherVersions = ''
for other in pairs(versions) do
  if other ~= version then otherVersions = otherVersions .. other .. '\t' end
end
local dependantsMs, serverChanges = max(0, dependantsUntil - now), isNewServer and 1 or 0
return { ${REPLY_FIELDS.join(', ')}, unpack(results) }
`

/** The cache's one script. KEYS: a partition's head, state, marks and log, then a key for each operation. */
export const CACHE_SCRIPT: Script = {
  ...luaScript(
    HELPERS_LUA + STATE_LUA + RUN_LUA + PROFILE_LUA + MARKS_LUA + ANNOUNCE_LUA + SAVE_LUA + REPLY_LUA,
  ),
  needs:
    'The cache needs +eval +evalsha +time +get +mget +getrange +set +exists +unlink +pexpire +pexpireat +hmget ' +
    '+hset +hdel +hscan +lpush +ltrim +lrange +zadd +zcard +zmscore +zrange +zremrangebyrank.',
}
