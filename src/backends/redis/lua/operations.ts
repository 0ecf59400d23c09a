import { CLOCK_TOLERANCE_MS, FENCE_MS, LEASE_MS, SHORTEST_MEMORY_MS } from '../limits.js'
import { FORMAT, FRACTION, RESULT, START_LENGTH } from '../protocol.js'

/**
 * Each operation, once. A hold has the ids of the `first` and `last` lease since the key's last invalidation,
 * and any lease between the two may store its value. An invalidation takes both away.
 */
export const OPERATIONS_LUA = `
local NO_HOLD = {}
local texts, tills, notices, woken, marked = {}, {}, {}, {}, {}
local operations, nextText = {}, 2

local function setHold(field, hold)
  holds[field], isHoldChanged[field], isChanged = hold, true, true
end

local function editHold(field)
  local copy = { till = 0 }
  for name, value in pairs(holds[field] or NO_HOLD) do copy[name] = value end
  setHold(field, copy)
  return copy
end

local function wake(key, hold)
  if hold.isAwaited then woken[#woken + 1] = sub(key, #HEAD + 1) end
end

local function endLeases(key)
  local hold = holds[key]
  if not (hold and hold.last) then return end
  wake(key, hold)
  setHold(key, hold.fences and { till = hold.till, fences = hold.fences })
end

local function isFenced(key)
  if bypasses[resource] then return true end
  local hold = holds[unversioned(key)]
  if not (hold and hold.fences) then return end
  for _, till in pairs(hold.fences) do
    if till > now then return true end
  end
end

-- Raises the token's fence until the given time, or without one lifts it. Returns whether it was up.
local function setFence(key, token, till)
  local field = unversioned(key)
  local hold, fences, wasUp = editHold(field), {}, false
  for other, otherTill in pairs(hold.fences or NO_HOLD) do
    if other == token then wasUp = otherTill > now elseif otherTill > now then fences[other] = otherTill end
  end
  fences[token] = till
  hold.fences, hold.till = next(fences) and fences, max(hold.till, till or 0)
  if not (hold.fences or hold.last) then setHold(field, nil) end
  return wasUp
end

-- Where a reader has a window, a tombstone tells the next load when the change was. A committed change counts as
-- earlier by the commit window, but does not hide another's that may still be pending.
local tombstones = {}
local function removeValue(key, earlierMs)
  if clock > profile.changedBy then
    profile.changedBy = clock + 1000000
    keepProfile(${SHORTEST_MEMORY_MS})
  end
  local changedAt = now - earlierMs
  if earlierMs > 0 then
    local start = texts[key] or readOrForeign('GETRANGE', key, '0', '${START_LENGTH - 1}')
    changedAt = max(changedAt, tonumber(string.match(start, '^${FORMAT} %S+ %d+ (%d+) ') or 0))
  end
  tombstones[changedAt] = tombstones[changedAt]
    or { '${FORMAT} - 0 ' .. whole(changedAt) .. ' ', whole(changedAt + profile.windowMs) }
  texts[key], tills[key] = changedAt + profile.windowMs > now and tombstones[changedAt][1], tombstones[changedAt][2]
end

local function invalidate(key, earlierMs)
  removeValue(key, earlierMs or 0)
  endLeases(key)
  notices[#notices + 1] = sub(key, #HEAD + 1)
end

local stamps = {}
local function store(key, id, text, till)
  if isFull then return ${RESULT.full} end
  if text == '' then return ${RESULT.refused} end
  stamps[id] = stamps[id] or '${FORMAT} ' .. epoch .. ' ' .. whole(id) .. ' '
  texts[key], tills[key] = stamps[id] .. text, till
  return ${RESULT.done}
end

local function storeValue(key, id, text, till)
  registerVersion()
  return store(key, id, text, till)
end

local function idIn(start)
  return tonumber(string.match(start, '^${FORMAT} ' .. epoch .. ' (%d+) ') or 0)
end

local function takeText()
  nextText = nextText + 1
  return ARGV[nextText - 1]
end

local firstLease
local function grantLease(key)
  if not firstLease then
    registerVersion()
    firstLease = { till = now + holdMs, first = clock, last = clock, busyUntil = now + ${LEASE_MS} }
  end
  if not holds[key] then return setHold(key, firstLease) end
  local hold = editHold(key)
  hold.first, hold.last = hold.first or clock, clock
  hold.till, hold.busyUntil = max(hold.till, firstLease.till), firstLease.busyUntil
end

local function holdOfLease(key, leaseEpoch, id)
  local hold = holds[key]
  local isValid = hold and hold.last and hold.first <= id and id <= hold.last
  return isValid and leaseEpoch == epoch and id > max(profile.clearedAt, serverSince) and hold
end

function operations.abandon(key, leaseEpoch, id, mayRecur)
  local hold = holdOfLease(key, leaseEpoch, id)
  if not hold or id ~= hold.last then return end
  if hold.first == id and not hold.isAwaited then return endLeases(key) end
  hold = editHold(key)
  hold.busyUntil, hold.followsFailure = 0, mayRecur or hold.followsFailure
  wake(key, hold)
end

-- Without a text, it only checks the lease.
function operations.commit(key, leaseEpoch, id, till)
  local hold, text = holdOfLease(key, leaseEpoch, id), takeText()
  if not hold then return ${RESULT.refused} end
  if text == '' then
    operations.abandon(key, leaseEpoch, id, true)
    return ${RESULT.done}
  end
  if id == hold.last then
    endLeases(key)
  else
    -- A later load is running. It may replace this value, and an earlier one may not.
    hold = editHold(key)
    hold.first, hold.busyUntil = id + 1, 0
    wake(key, hold)
  end
  return storeValue(key, id, text, till)
end

function operations.renew(key, leaseEpoch, id)
  if not holdOfLease(key, leaseEpoch, id) then return end
  registerVersion()
  local hold = editHold(key)
  hold.till, hold.busyUntil = max(hold.till, now + holdMs), now + ${LEASE_MS}
end

function operations.invalidate(key) invalidate(key) end

-- A feed's invalidation, whose change is committed.
operations.drop = invalidate

-- Replaces a ledger's page, if that is still the one with this id.
function operations.swap(key, id, till)
  local text = takeText()
  if idIn(readOrForeign('GETRANGE', key, '0', '${START_LENGTH - 1}')) ~= id then return ${RESULT.refused} end
  isChanged = true
  keepPartition(till - now)
  return store(key, clock, text, till)
end

-- Past its deadline the caller may have given up, and another's newer write may have come between.
-- If the clock has stepped back since the caller read it, the value's date lies in the future.
function operations.set(key, deadline, till)
  local text = takeText()
  invalidate(key)
  if isFenced(key) or now > deadline or earliest > now + ${CLOCK_TOLERANCE_MS} then return ${RESULT.refused} end
  return storeValue(key, clock, text, till)
end

-- Also renews a fence, and raises one again that was lost.
function operations.fence(key, token, earlierMs, wantsLease)
  local getsLease = wantsLease and not (isFenced(key) or (isStrong and now < fencedUntil))
  if setFence(key, token, now + ${FENCE_MS}) then return end
  invalidate(key, earlierMs)
  if not getsLease then return end
  grantLease(key)
  return ${RESULT.done}
end

-- While the fence stood, nobody could cache anything, so there is nothing new to announce.
function operations.lift(key, token, earlierMs)
  if setFence(key, token, nil) then removeValue(key, earlierMs) else invalidate(key, earlierMs) end
end

function operations.clear()
  profile.clearedAt, lastClear = clock, clock
  keepProfile(${SHORTEST_MEMORY_MS} + profile.windowMs)
  notices[#notices + 1] = 'c' .. resource
end

local pendingMs = 0
function operations.mark(_, member, tag, stage, commitWindowMs)
  pendingMs = max(pendingMs, commitWindowMs)
  marked[member] = marked[member] ~= 'pending' and stage or 'pending'
  notices[#notices + 1] = 't' .. tag
end

-- A score is the run's number, with the stage as its fraction. A transaction's mark does not hide another's
-- that may still be pending.
local function scoredMarks()
  local scored = {}
  for member, stage in pairs(marked) do
    local before = stage ~= 'pending' and tonumber(redis.call('ZMSCORE', MARKS, member)[1] or 0) or 0
    local isPending = stage == 'pending' or (before % 1 == 0 and before > micros - pendingMs * 1000)
    scored[#scored + 1] = whole(clock) .. (isPending and '' or stage == 'open' and '${FRACTION.open}' or '${FRACTION.committed}')
    scored[#scored + 1] = member
  end
  return scored
end

function operations.depend(_, ms)
  profile.dependantsUntil = max(profile.dependantsUntil, now + ms)
  keepProfile(ms)
end

function operations.sync() end

-- Fences every key of the resource. At 0 ms, it ends that.
function operations.bypass(_, ms)
  bypasses[resource], isChanged = ms > 0 and now + ms or nil, true
  keepPartition(ms)
end

function operations.listBypasses()
  local list = {}
  for name, till in pairs(bypasses) do list[#list + 1] = { name, till - now } end
  return list
end

function operations.showHold(key)
  local hold, fencedTill = holds[key] or NO_HOLD, isStrong and fencedUntil or 0
  for _, till in pairs((holds[unversioned(key)] or NO_HOLD).fences or NO_HOLD) do fencedTill = max(fencedTill, till) end
  local isLeased = hold.last and hold.last > max(profile.clearedAt, serverSince) and hold.busyUntil > now
  return { isLeased and hold.last or 0, max(0, fencedTill - now) }
end

-- Runs after the values are written, and looks only at the start of one. The client judges the rest.
local function claim(key, refusedValue, refusedLease, mayHaveValue)
  if isFenced(key) or (isStrong and now < fencedUntil) then return ${RESULT.fenced} end
  local hold = holds[key]
  if hold and hold.last and hold.busyUntil > now and hold.last > max(refusedLease, profile.clearedAt, serverSince) then
    if not hold.isAwaited then editHold(key).isAwaited = true end
    return { hold.last, math.floor(hold.last / 1000), hold.busyUntil - now, hold.followsFailure and 1 or 0 }
  end
  local start = mayHaveValue and readOrForeign('GETRANGE', key, '0', '${START_LENGTH - 1}') or ''
  local id = start ~= '' and idIn(start)
  if id and id > max(profile.clearedAt, refusedValue) and id <= clock then return ${RESULT.stored} end
  if isFull then return ${RESULT.full} end
  grantLease(key)
  return start
end
`
