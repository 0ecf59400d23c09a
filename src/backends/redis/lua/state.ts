import { CLOCK_TOLERANCE_MS, REFENCE_MS, SHORTEST_MEMORY_MS } from '../limits.js'
import { PROFILE, REQUEST_FIELDS } from '../protocol.js'

/** The partition's record: its numbers, its texts, and then when each bypass ends. */
const NUMBERS =
  'keptUntil clock seq lastClear lastTag pastLostAt serverSince fencedUntil tagMemoryMs sweepAt'.split(' ')
const TEXTS = ['head', 'epoch', 'storedServer', 'sweepCursor']
export const PARTITION = {
  layout: `'>${'d'.repeat(NUMBERS.length)}${'s'.repeat(TEXTS.length)}'`,
  fields: [...NUMBERS, ...TEXTS].join(', '),
}

/** A profile's record, which ends with when each version's values do. */
const PROFILE_NUMBERS = 'profileTill clearedAt sharedWindowMs unknownBefore changedBy dependantsUntil'.split(
  ' ',
)
export const PROFILE_RECORD = {
  layout: `'>${'d'.repeat(PROFILE_NUMBERS.length)}'`,
  fields: PROFILE_NUMBERS.join(', '),
}

/** A hold's record: `till`, `first`, `last`, `busyUntil`, `isAwaited` and `followsFailure`, and then its fences. */
export const HOLD_LAYOUT = `'>ddddBB'`

/** No key of the resource has changed since this. */
export const LAST_CHANGE = 'max(pastLostAt, math.min(changedBy, clock))'

/**
 * The start of the script: it reads all that it needs of the partition with two calls. The operations then
 * work on Lua's own variables, and the end of the script writes those back with a fixed number of calls.
 *
 * The state hash has a record for the partition, a profile for each resource, and a hold for each key that
 * has a lease or a fence. Each starts with a `till`, after which it is void. They are packed with `struct`, which costs
 * a quarter of what MessagePack does.
 */
export const STATE_LUA = `
local HEAD, STATE, MARKS, LOG = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local max, sub, concat = math.max, string.sub, table.concat
local NOTHING = {}
local request = cjson.decode(ARGV[1])
local ${REQUEST_FIELDS.join(', ')} = unpack(request, 1, ${REQUEST_FIELDS.length})
local micros = time[1] * 1000000 + time[2]

-- All versions share the fences, which are filed under the name that the key has without a version.
local fields, toUnversioned = { 'partition', '${PROFILE}' .. resource, unpack(KEYS, 5) }, 0
if version ~= '' then
  toUnversioned = #KEYS - 4
  for i = 5, #KEYS do fields[#fields + 1] = sub(KEYS[i], 1, -#version - 1) end
end
local stored, storedHead = readOrForeign('HMGET', STATE, unpack(fields)), readOrForeign('GET', HEAD)

local isReadable, ${PARTITION.fields}, tail = pcall(struct.unpack, ${PARTITION.layout}, stored[1] or '')
-- When each bypassed resource may be cached again. A new epoch keeps these.
local bypasses = isReadable and readTimes(stored[1], tail, now) or NOTHING
local isFull, isChanged, isHeadChanged = nil, false, false

-- Whoever overwrites or deletes the head, or loses the state, has invalidated the whole partition.
local isIntact = isReadable and storedHead and head == storedHead
local isNewServer = isIntact and server ~= '' and server ~= storedServer
local hasSteppedBack = isIntact and max(clock / 1000, knownEpoch == epoch and earliest or 0) > now + ${CLOCK_TOLERANCE_MS}

if not isIntact or hasSteppedBack or (isNewServer and not keepsEntries) then
  local hadPast = storedHead or stored == '?' or stored[1]
  redis.call('UNLINK', STATE, MARKS, LOG)
  isFull, stored, isChanged, isHeadChanged = false, NOTHING, true, true
  epoch, clock = sub(redis.sha1hex(client .. whole(micros)), 1, 10), micros
  seq, lastClear, lastTag, pastLostAt = clock, 0, 0, hadPast and clock or 0
  storedServer, serverSince, fencedUntil = server, clock, hadPast and now + ${REFENCE_MS} or 0
  keptUntil, tagMemoryMs, sweepAt, sweepCursor = 0, 0, now + 1000, '0'
elseif isNewServer then
  storedServer, serverSince, fencedUntil, isChanged = server, clock, now + ${REFENCE_MS}, true
end

-- This run's number. It is the time in microseconds, made to rise, and it names the leases that the run grants.
clock = max(micros, clock + 1)

-- Holds are never changed in place, so the keys that one run leased share one table, and one text.
local holds, lastText, lastHold = {}
for i = 3, #fields do
  local text = stored[i]
  if text and text ~= lastText then
    local isValid, till, first, last, busyUntil, isAwaited, followsFailure, tail = pcall(struct.unpack, ${HOLD_LAYOUT}, text)
    lastText, lastHold = text, isValid and till > now and {
      till = till, first = first > 0 and first, last = last > 0 and last, busyUntil = busyUntil,
      isAwaited = isAwaited == 1, followsFailure = followsFailure == 1, fences = readTimes(text, tail, now),
    }
  end
  if text then holds[fields[i]] = lastHold end
end

local hasProfile, ${PROFILE_RECORD.fields}, tail = pcall(struct.unpack, ${PROFILE_RECORD.layout}, stored[2] or '')
local versions, hadVersions = NOTHING, false
if hasProfile and profileTill > now then
  versions, hadVersions = readTimes(stored[2], tail, now) or NOTHING, tail <= #stored[2]
else
  ${PROFILE_RECORD.fields} = ${PROFILE_NUMBERS.map(() => 0).join(', ')}
end

-- For how long the partition and the profile must be kept from now. The profile is saved only if this is above 0.
local partitionMs, profileMs = ${SHORTEST_MEMORY_MS}, 0
-- Until now, invalidators have not kept the times of changes for this long.
if windowMs > sharedWindowMs then
  sharedWindowMs, unknownBefore, profileMs = windowMs, ${LAST_CHANGE}, ${SHORTEST_MEMORY_MS} + windowMs
end
if hasTags and lifeMs + windowMs > tagMemoryMs then tagMemoryMs, isChanged = lifeMs + windowMs, true end
`
