import { CLOCK_TOLERANCE_MS, FENCE_MS, LEASE_MS, SHORTEST_MEMORY_MS } from '../limits.js'
import { FORMAT, RESULT, START_LENGTH } from '../protocol.js'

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
  if not hold then return end
  wake(key, hold)
  setHold(key, hold.fences and { till = hold.till, fences = hold.fences })
end

local function isFenced(key)
  for _, till in pairs((holds[unversioned(key)] or NO_HOLD).fences or NO_HOLD) do
    if till > now then return true end
  end
end

-- Raises the token's fence until the given time, or without one lifts it. Returns whether it was up.
local function setFence(key, token, till)
  local hold, fences, wasUp = editHold(unversioned(key)), {}, false
  for other, otherTill in pairs(hold.fences or NO_HOLD) do
    if other == token then wasUp = otherTill > now elseif otherTill > now then fences[other] = otherTill end
  end
  fences[token] = till
  hold.fences, hold.till = next(fences) and fences, max(hold.till, till or 0)
  if not (hold.fences or hold.last) then setHold(unversioned(key), nil) end
  return wasUp
end

-- Where a reader has a window, a tombstone tells the next load when the change was.
local tombstone, tombstoneTill
local function removeValue(key)
  if profile.windowMs > 0 and not tombstone then
    tombstone, tombstoneTill = '${FORMAT} - 0 ' .. whole(now) .. ' ', whole(now + profile.windowMs + 1)
  end
  texts[key], tills[key], lastChange = tombstone or false, tombstoneTill, clock
end

local function invalidate(key)
  removeValue(key)
  endLeases(key)
  notices[#notices + 1] = sub(key, #HEAD + 1)
end

local stamps = {}
local function storeValue(key, id, text, till)
  if isFull then return ${RESULT.full} end
  if text == '' then return ${RESULT.done} end
  registerVersion()
  stamps[id] = stamps[id] or '${FORMAT} ' .. epoch .. ' ' .. whole(id) .. ' '
  texts[key], tills[key] = stamps[id] .. text, till
  return ${RESULT.done}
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

function operations.commit(key, leaseEpoch, id, till)
  local hold, text = holdOfLease(key, leaseEpoch, id), takeText()
  if not hold then return ${RESULT.refused} end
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

function operations.abandon(key, leaseEpoch, id, hasFailed)
  local hold = holdOfLease(key, leaseEpoch, id)
  if not hold or id ~= hold.last then return end
  if hold.first == id and not hold.isAwaited then return endLeases(key) end
  hold = editHold(key)
  hold.busyUntil, hold.followsFailure = 0, hasFailed or hold.followsFailure
  wake(key, hold)
end

function operations.renew(key, leaseEpoch, id)
  if not holdOfLease(key, leaseEpoch, id) then return end
  registerVersion()
  local hold = editHold(key)
  hold.till, hold.busyUntil = max(hold.till, now + holdMs), now + ${LEASE_MS}
end

operations.invalidate = invalidate

-- Past its deadline the caller may have given up, and another's newer write may have come between.
-- If the clock has stepped back since the caller read it, the value's date lies in the future.
function operations.set(key, deadline, till)
  local text = takeText()
  invalidate(key)
  if isFenced(key) or now > deadline or earliest > now + ${CLOCK_TOLERANCE_MS} then return ${RESULT.refused} end
  return storeValue(key, clock, text, till)
end

-- Also renews a fence, and raises one again that was lost.
function operations.fence(key, token, wantsLease)
  local isAlone = not (isFenced(key) or (isStrong and now < fencedUntil))
  if setFence(key, token, now + ${FENCE_MS}) then return end
  invalidate(key)
  if not (wantsLease and isAlone) then return end
  grantLease(key)
  return ${RESULT.done}
end

-- While the fence stood, nobody could cache anything, so there is nothing new to announce.
function operations.lift(key, token)
  if setFence(key, token, nil) then removeValue(key) else invalidate(key) end
end

function operations.clear()
  profile.clearedAt, lastClear, lastChange = clock, clock, clock
  keepProfile(${SHORTEST_MEMORY_MS} + profile.windowMs)
  notices[#notices + 1] = 'c' .. resource
end

function operations.mark(_, member, tag)
  marked[#marked + 1] = member
  notices[#notices + 1] = 't' .. tag
end

function operations.sync() end

-- Runs after the values are written, and looks only at the start of one. The client judges the rest.
local function claim(key, refusedValue, refusedLease, mayHaveValue)
  if isFenced(key) or (isStrong and now < fencedUntil) then return ${RESULT.fenced} end
  local hold = holds[key]
  if hold and hold.last and hold.busyUntil > now and hold.last > max(refusedLease, profile.clearedAt, serverSince) then
    if not hold.isAwaited then editHold(key).isAwaited = true end
    return { hold.last, hold.busyUntil - now, hold.followsFailure and 1 or 0 }
  end
  local start = mayHaveValue and readOrForeign('GETRANGE', key, '0', '${START_LENGTH - 1}') or ''
  local id = start ~= '' and tonumber(string.match(start, '^${FORMAT} ' .. epoch .. ' (%d+) ') or 0)
  if id and id > profile.clearedAt and id ~= refusedValue then return ${RESULT.stored} end
  if isFull then return ${RESULT.full} end
  grantLease(key)
  return start
end
`
