import { CLOCK_TOLERANCE_MS, MAX_VERSIONS, REFENCE_MS, SHORTEST_MEMORY_MS } from '../limits.js'
import { FORMAT, PROFILE, REQUEST_FIELDS } from '../protocol.js'

/** The partition's record: its numbers, its texts, and then when each bypass ends. */
const NUMBERS =
  'keptUntil clock seq lastClear lastTag pastLostAt serverSince fencedUntil tagMemoryMs sweepAt'.split(' ')
const TEXTS = ['head', 'epoch', 'storedServer', 'sweepCursor']
export const PARTITION = {
  layout: `'>${'d'.repeat(NUMBERS.length)}${'s'.repeat(TEXTS.length)}'`,
  fields: [...NUMBERS, ...TEXTS].join(', '),
}

/** A profile's record, which ends with when each version's values do. */
const PROFILE_NUMBERS = ['till', 'clearedAt', 'windowMs', 'unknownBefore', 'changedBy', 'dependantsUntil']
export const PROFILE_RECORD = {
  layout: `'>${'d'.repeat(PROFILE_NUMBERS.length)}'`,
  fields: PROFILE_NUMBERS.map((name) => `profile.${name}`).join(', '),
}

/** A hold's record: `till`, `first`, `last`, `busyUntil`, `isAwaited` and `followsFailure`, and then its fences. */
export const HOLD_LAYOUT = `'>ddddBB'`

/**
 * The start of the script: it reads all that it needs of the partition with two calls. The operations then
 * work on Lua's own tables, and the end of the script writes those back with a fixed number of calls.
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
local at = ${REQUEST_FIELDS.length + 1}
local micros = time[1] * 1000000 + time[2]

-- All versions share the fences, which are filed under the name that the key has without a version.
local function unversioned(key) return version == '' and key or sub(key, 1, -#version - 1) end

local fields = { 'partition', '${PROFILE}' .. resource, unpack(KEYS, 5) }
if version ~= '' then
  for i = 5, #KEYS do fields[#fields + 1] = unversioned(KEYS[i]) end
end
local function readOrForeign(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if string.find(reply.err, 'WRONGTYPE', 1, true) then return '?' end
  redis.call(...)
end
local stored, storedHead = readOrForeign('HMGET', STATE, unpack(fields)), readOrForeign('GET', HEAD)

-- A full server refuses only a script's first write, and only if that one may take memory. Invalidations
-- must still get through, and values and leases must not.
local isFull
local function prepareToWrite()
  if isFull ~= nil then return end
  local reply = redis.pcall('HSET', STATE, 'format', '${FORMAT}')
  isFull = type(reply) == 'table' and string.find(reply.err, 'OOM', 1, true) ~= nil
  if isFull then redis.call('HDEL', STATE, 'format') end
end

-- Each record ends with a table of names, and the times until which they hold. It is nil if none still does.
local function readTimes(text, at)
  local times
  while at <= #text do
    local isWhole, name, till, rest = pcall(struct.unpack, '>sd', text, at)
    if not isWhole then break end
    if till > now then
      times = times or {}
      times[name] = till
    end
    at = rest
  end
  return times
end

local isReadable, ${PARTITION.fields}, tail = pcall(struct.unpack, ${PARTITION.layout}, stored[1] or '')
-- When each bypassed resource may be cached again. A new epoch keeps these.
local bypasses = isReadable and readTimes(stored[1], tail) or NOTHING
local isChanged, isExtended, isHeadChanged = false, false, false

-- Whoever overwrites or deletes the head, or loses the state, has invalidated the whole partition.
local isIntact = isReadable and storedHead and head == storedHead
local isNewServer = isIntact and server ~= '' and server ~= storedServer
local hasSteppedBack = isIntact and max(clock / 1000, knownEpoch == epoch and earliest or 0) > now + ${CLOCK_TOLERANCE_MS}

if not isIntact or hasSteppedBack or (isNewServer and not keepsEntries) then
  local hadPast = storedHead or stored == '?' or stored[1]
  redis.call('UNLINK', STATE, MARKS, LOG)
  isFull, stored, isChanged, isHeadChanged = false, {}, true, true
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
local holds, changedHolds, lastText, lastHold = {}, {}
for i = 3, #fields do
  local text = stored[i]
  if text and text ~= lastText then
    local isValid, till, first, last, busyUntil, isAwaited, followsFailure, tail = pcall(struct.unpack, ${HOLD_LAYOUT}, text)
    lastText, lastHold = text, isValid and till > now and {
      till = till, first = first > 0 and first, last = last > 0 and last, busyUntil = busyUntil,
      isAwaited = isAwaited == 1, followsFailure = followsFailure == 1, fences = readTimes(text, tail),
    }
  end
  if text then holds[fields[i]] = lastHold end
end

local profile = { till = 0, clearedAt = 0, windowMs = 0, unknownBefore = 0, changedBy = 0, dependantsUntil = 0, versions = NOTHING }
local hasProfile, profileTill = pcall(struct.unpack, ${PROFILE_RECORD.layout}, stored[2] or '')
local hadVersions = false
if hasProfile and profileTill > now then
  ${PROFILE_RECORD.fields}, tail = struct.unpack(${PROFILE_RECORD.layout}, stored[2])
  profile.versions, hadVersions = readTimes(stored[2], tail) or NOTHING, tail <= #stored[2]
end
local isProfileChanged = false

-- The head and the state must outlive all that they vouch for. A quarter more spares most runs this step.
local function keepPartition(ms)
  if now + ms > keptUntil then keptUntil, isChanged, isExtended = now + math.ceil(ms * 1.25), true, true end
end

local function keepProfile(ms)
  profile.till, isProfileChanged = max(profile.till, now + ms), true
  keepPartition(ms)
end

-- No key of the resource has changed since this.
local function lastChange() return max(pastLostAt, math.min(profile.changedBy, clock)) end

-- Tells every invalidator that this version has values or leases.
local function registerVersion()
  if (profile.versions[version] or 0) >= now + lifeMs then return end
  -- Invalidators left no tombstones for a version that they did not know of.
  if not profile.versions[version] and (version ~= '' or hadVersions) then profile.unknownBefore = lastChange() end
  local live, count = {}, 1
  for other, till in pairs(profile.versions) do
    if other ~= version then live[other], count = till, count + 1 end
  end
  if count > ${MAX_VERSIONS} then
    live, profile.clearedAt, lastClear, isHeadChanged = {}, clock - 1, clock - 1, true
  end
  live[version] = now + math.ceil(lifeMs * 1.25)
  profile.versions = live
  keepProfile(live[version] - now)
end

keepPartition(${SHORTEST_MEMORY_MS})
for _, till in pairs(bypasses) do keepPartition(till - now) end
-- Until now, invalidators have not kept the times of changes for this long.
if windowMs > profile.windowMs then
  profile.windowMs, profile.unknownBefore = windowMs, lastChange()
  keepProfile(${SHORTEST_MEMORY_MS} + windowMs)
end
if hasTags and lifeMs + windowMs > tagMemoryMs then tagMemoryMs, isChanged = lifeMs + windowMs, true end
`
