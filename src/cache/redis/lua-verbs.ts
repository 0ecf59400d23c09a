import { FORMAT } from './lua-head.js'

/** Part of the entries script: each operation in full. It returns the function that runs one. */
export const VERBS_LUA = String.raw`
local foundForeign

local function readLines(state)
  local lines = {}
  if not state then return lines end
  local from = sub(state, 1, ${FORMAT.length + 1}) == '${FORMAT}\n' and ${FORMAT.length + 2}
  while from and from <= #state do
    local stop = find(state, '\n', from, true)
    local name, till, restAt = match(state, '^(%a[^\t\n]*)\t(%d+)\t()', from)
    from = stop and name and stop + 1
    if from and tonumber(till) > now then
      lines[#lines + 1] = { name = name, till = tonumber(till), rest = sub(state, restAt, stop - 1) }
    end
  end
  if from then return lines end
  foundForeign = true
  return {}
end

local function save(key, lines, wasMissing)
  if #lines == 0 then
    written[key] = false
    return redis.call('DEL', key)
  end
  local state, till = '${FORMAT}\n', 0
  for _, line in ipairs(lines) do
    state, till = state .. line.name .. '\t' .. int(line.till) .. '\t' .. line.rest .. '\n', max(till, line.till)
  end
  written[key] = state
  -- MGET shows a key of another type as missing.
  if wasMissing and redis.call('SET', key, state, 'PXAT', int(till), 'NX') then return end
  foundForeign = foundForeign or wasMissing
  redis.call('SET', key, state, 'PXAT', int(till))
end

local function lineNamed(lines, name)
  for position, line in ipairs(lines) do
    if line.name == name then return line, position end
  end
end

local function takeLine(lines, name)
  local _, position = lineNamed(lines, name)
  return position and table.remove(lines, position)
end

local function hasFence(lines)
  for _, line in ipairs(lines) do
    if sub(line.name, 1, 1) == 'f' then return true end
  end
end

-- When a value's or lease's load was allowed, in microseconds. Nil if it has been invalidated since.
local function grantedAt(line, tags)
  local lineEpoch, stamp, granted, restAt = match(line.rest, '^(%w+)\t(%d+)\t(%d+)()')
  if not granted then foundForeign = true return nil end
  tags = tags or match(line.rest, '^\t%d+\t([^\t]*)', restAt) or ''
  if isValid(lineEpoch, tonumber(stamp), tonumber(granted), tags) then return tonumber(granted) end
end

local function grantLease(lines, token)
  lines[#lines + 1] = { name = LEASE .. token, till = LEASE_UNTIL, rest = newGrant() }
  return 'L' .. grant
end

local function invalidated(key, lines)
  local kept = {}
  for _, line in ipairs(lines) do
    if sub(line.name, 1, 1) == 'f' then kept[#kept + 1] = line end
  end
  if lag > 0 then kept[#kept + 1] = { name = 'i', till = LEASE_UNTIL + lag, rest = int(now) } end
  noteChange(key)
  return kept
end

-- X: the lease was void. C: it was valid. S: the value is stored too, and under a lag its expiry follows.
local function redeem(lines, lease, window, offer)
  local till, offered, expires, tagsAt, tags, bodyAt =
    match(offer or '', '^[^\t]*\t(%d+)\t(%w+\t%d+\t%d+)\t(%d+)()\t([^\t]*)\t()')
  -- A late copy of the claim may have renewed a lease that was void.
  local granted = lease and lease.rest == offered and grantedAt(lease, tags)
  if not granted then return 'X' end
  local current = lineNamed(lines, VALUE)
  if bodyAt == #offer or (current and (grantedAt(current) or 0) > granted) then return 'C' end

  if window ~= '0' then
    local last = lineNamed(lines, 'i')
    local windowEnd = max(tonumber(last and last.rest) or 0, math.floor(latestMark(tags) / 1000)) + window
    if granted < windowEnd * 1000 then
      expires, till = int(math.min(expires, windowEnd)), math.min(till, windowEnd)
    end
  end
  till = max(tonumber(till), now + SHORTEST_STAY_MS)
  takeLine(lines, VALUE)
  lines[#lines + 1] = { name = VALUE, till = till, rest = offered .. '\t' .. expires .. sub(offer, tagsAt, -2) }
  keepValueUntil(till)
  return window == '0' and 'S' or 'S' .. expires
end

-- Each verb returns its result, and the lines to save if it changed any.
local verbs = {}

-- V: a value whose load was allowed after the given time. N: none.
function verbs.look(_, lines, _, after)
  local value = lineNamed(lines, VALUE)
  if value and (grantedAt(value) or 0) > tonumber(after) then return 'V' .. value.rest end
  return 'N'
end

-- Like look, but in place of N: F, a write is running. B, another load is. L, the lease is yours.
function verbs.claim(key, lines, token, after)
  local found = verbs.look(key, lines, token, after)
  if found ~= 'N' then return found end
  if hasFence(lines) then return 'F' end
  local own = lineNamed(lines, LEASE .. token)
  if own and grantedAt(own, '') then return 'L' .. own.rest end
  takeLine(lines, LEASE .. token)
  for _, line in ipairs(lines) do
    local granted = sub(line.name, 1, #LEASE) == LEASE and grantedAt(line, '')
    if granted and granted > tonumber(after) then return 'B' .. int(granted) end
  end
  return grantLease(lines, token), lines
end

function verbs.store(_, lines, token, window, offer)
  local lease = takeLine(lines, LEASE .. token)
  return redeem(lines, lease, window, offer), lease and lines
end

function verbs.renew(_, lines, token)
  local lease, fence = lineNamed(lines, LEASE .. token), lineNamed(lines, 'f' .. token)
  if fence then fence.till = FENCE_UNTIL end
  if lease then
    lease.till = LEASE_UNTIL
    keepHeadUntil(LEASE_UNTIL)
    -- The load must still find the last invalidation when it ends.
    local last = lineNamed(lines, 'i')
    if last then last.till = max(last.till, LEASE_UNTIL) end
  end
  return 'N', (lease or fence) and lines
end

-- Invalidates, and grants the lease unless a write is running.
function verbs.seize(key, lines, token)
  lines = invalidated(key, lines)
  return hasFence(lines) and 'N' or grantLease(lines, token), lines
end

function verbs.fence(key, lines, token, wantsLease)
  if lineNamed(lines, 'f' .. token) then return 'N' end
  local result = 'N'
  if wantsLease == '' then lines = invalidated(key, lines) else result, lines = verbs.seize(key, lines, token) end
  lines[#lines + 1] = { name = 'f' .. token, till = FENCE_UNTIL, rest = '' }
  return result, lines
end

-- Invalidates, lifts the token's fence, and stores the offered value if nothing came between the two.
function verbs.drop(key, lines, token, window, offer)
  local lease = lineNamed(lines, LEASE .. token)
  takeLine(lines, 'f' .. token)
  lines = invalidated(key, lines)
  return redeem(lines, lease, window, offer), lines
end

-- A result that starts with ! says that the key held something that is not ours.
return function(verb, key, state, token, rest, offer)
  foundForeign = false
  local result, lines = verbs[verb](key, readLines(state), token, rest, offer)
  if lines then save(key, lines, not state) end
  return foundForeign and '!' .. result or result
end
`
