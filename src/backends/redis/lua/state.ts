import { CLOCK_TOLERANCE_MS, MAX_VERSIONS, REFENCE_MS, SHORTEST_MEMORY_MS } from '../limits.js'
import { FORMAT, PROFILE, REQUEST_FIELDS } from '../protocol.js'

/**
 * The start of the script: it reads all that it needs of the partition with two calls. The operations then
 * work on Lua's own tables, and the end of the script writes those back with a fixed number of calls.
 *
 * The state hash has a record for the partition, a profile for each resource, and a hold for each key that
 * has a lease or a fence. Each is MessagePack, and each but the first has a `till`, after which it is void.
 */
export const STATE_LUA = `
local HEAD, STATE, MARKS, LOG = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local max, sub, concat = math.max, string.sub, table.concat
local request = cjson.decode(ARGV[1])
local ${REQUEST_FIELDS.join(', ')} = unpack(request, 1, ${REQUEST_FIELDS.length})
local micros = time[1] * 1000000 + time[2]

-- All versions share the fences, which are filed under the name that the key has without a version.
local function unversioned(key) return version == '' and key or sub(key, 1, -#version - 1) end

local fields = { 'partition', '${PROFILE}' .. resource }
for i = 5, #KEYS do
  fields[#fields + 1] = KEYS[i]
  if version ~= '' then fields[#fields + 1] = unversioned(KEYS[i]) end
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

local isReadable, head, epoch, clock, seq, lastClear, lastTag, pastLostAt, storedServer, serverSince, fencedUntil,
  keptUntil, tagMemoryMs, sweepAt, sweepCursor, bypasses = pcall(cmsgpack.unpack, stored[1] or '')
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
local holds, isHoldChanged, unpacked = {}, {}, {}
local function readRecord(text)
  if unpacked[text] == nil then
    local isValid, record = pcall(cmsgpack.unpack, text)
    unpacked[text] = isValid and type(record) == 'table' and (tonumber(record.till) or 0) > now and record
  end
  return unpacked[text] or nil
end
for i = 3, #fields do
  if stored[i] then holds[fields[i]] = readRecord(stored[i]) end
end

local profile = stored[2] and readRecord(stored[2])
  or { till = 0, clearedAt = 0, windowMs = 0, unknownBefore = 0, changedBy = 0, dependantsUntil = 0, versions = {} }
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
  local isUnknown = (profile.versions[version] or 0) <= now
  if isUnknown and (version ~= '' or next(profile.versions)) then profile.unknownBefore = lastChange() end
  local live, count = {}, 1
  for other, till in pairs(profile.versions) do
    if till > now and other ~= version then live[other], count = till, count + 1 end
  end
  if count > ${MAX_VERSIONS} then
    live, profile.clearedAt, lastClear, isHeadChanged = {}, clock - 1, clock - 1, true
  end
  live[version] = now + math.ceil(lifeMs * 1.25)
  profile.versions = live
  keepProfile(live[version] - now)
end

keepPartition(${SHORTEST_MEMORY_MS})
-- When each bypassed resource may be cached again. A new epoch keeps these.
if type(bypasses) ~= 'table' then bypasses = {} end
for name, till in pairs(bypasses) do
  if till > now then keepPartition(till - now) else bypasses[name] = nil end
end
-- Until now, invalidators have not kept the times of changes for this long.
if windowMs > profile.windowMs then
  profile.windowMs, profile.unknownBefore = windowMs, lastChange()
  keepProfile(${SHORTEST_MEMORY_MS} + windowMs)
end
if hasTags and lifeMs + windowMs > tagMemoryMs then tagMemoryMs, isChanged = lifeMs + windowMs, true end
`
