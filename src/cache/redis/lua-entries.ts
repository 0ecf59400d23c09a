import { FENCE_MS, FORMAT, HEAD_LUA, LEASE_MS } from './lua-head.js'
import { SHORTCUTS_LUA } from './lua-shortcuts.js'

/**
 * Runs one operation on each entry key, in order. ARGV[2…]: `verb <tab> token <tab> rest`.
 *
 * All that is known about a key is one Redis string, so eviction takes all of it or none. After the format
 * come lines of tab-separated fields, each with a name and the time at which it lapses:
 *
 *     v<version>          until  epoch  stamp  granted  expires  tags  body      a value
 *     l<version>:<token>  until  epoch  stamp  granted                           a lease
 *     f<token>            until                                                  a write's fence
 *     i                   until  time                                            the last invalidation
 *
 * Invalidation removes the leases, and a value is stored only in exchange for a lease. That also makes each
 * operation safe to run twice or late. How old is too old is the client's decision.
 */
export const ENTRIES_SCRIPT = {
  source: String.raw`${HEAD_LUA}
local resource, version, lag = match(settings, '^([^\t]*)\t([^\t]*)\t(%d+)')
local VALUE, LEASE = 'v' .. version, 'l' .. version .. ':'
local LEASE_UNTIL = now + ${LEASE_MS}
-- Even a value that expired while it loaded stays a moment, for those who began to wait in time.
local SHORTEST_STAY_MS = 250
lag = tonumber(lag)

local written, changes, foundForeign = {}, {}, false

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

local function hasFence(lines)
  for _, line in ipairs(lines) do
    if sub(line.name, 1, 1) == 'f' then return true end
  end
end

local marksSeen = {}
-- The sequence number of the latest invalidation of this resource or of one of the tags.
local function latestMark(tags)
  -- \2 stands for every tag.
  if lastClear + lastTag == 0 or tags == '\2' then return max(lastClear, lastTag) end
  if marksSeen[tags] then return marksSeen[tags] end
  local members = { '', 'c' .. resource }
  for tag in string.gmatch(tags, '[^\1]+') do members[#members + 1] = 't' .. tag end
  local scores = redis.call('ZMSCORE', MARKS, unpack(members))
  local latest = scores[1] and -scores[1] or max(lastClear, lastTag)
  for i = 2, #scores do latest = max(latest, tonumber(scores[i] or 0)) end
  marksSeen[tags] = latest
  return latest
end

-- When a value's or lease's load was allowed, in microseconds. Nil if it has been invalidated since.
local function grantOf(line, tags)
  local lineEpoch, stamp, granted = match(line.rest, '^(%w+)\t(%d+)\t(%d+)')
  if not granted then foundForeign = true return nil end
  stamp, granted = tonumber(stamp), tonumber(granted)
  if lineEpoch ~= epoch or granted > nowMicros then return nil end
  if stamp >= lastClear and stamp >= lastTag then return granted end
  tags = tags or match(line.rest, '^%w+\t%d+\t%d+\t%d+\t([^\t]*)') or ''
  if (tags == '' and stamp >= lastClear) or stamp >= latestMark(tags) then return granted end
end

local leaseRest, leaseReply
local function grantLease(lines, token)
  keepHeadUntil(LEASE_UNTIL)
  if not leaseRest then
    leaseRest, leaseReply = epoch .. '\t' .. int(seq) .. '\t' .. int(nowMicros), 'L' .. int(nowMicros)
  end
  lines[#lines + 1] = { name = LEASE .. token, till = LEASE_UNTIL, rest = leaseRest }
  return leaseReply
end

local function takeLine(lines, name)
  local _, position = lineNamed(lines, name)
  return position and table.remove(lines, position)
end

local function noteChange(key)
  if #changes == 0 then
    allowWhenFull()
    keepHeadUntil(LEASE_UNTIL)
  end
  changes[#changes + 1] = 'k' .. sub(key, #HEAD + 2)
end

local function invalidated(key, lines)
  local kept = {}
  for _, line in ipairs(lines) do
    if sub(line.name, 1, 1) == 'f' then kept[#kept + 1] = line end
  end
  if lag > 0 then kept[#kept + 1] = { name = 'i', till = now + lag + ${LEASE_MS}, rest = int(now) } end
  noteChange(key)
  return kept
end

local function keepValueUntil(till)
  keepHeadUntil(till)
  if till - now > longestLife then longestLife, isHeadChanged = till - now + 1000, true end
end

-- X: the lease was void. C: it was valid. S: it was valid, and the value is stored until the time given.
local function redeem(lines, lease, offer)
  local expires, till, window, tags, bodyAt = match(offer, '^(%d+)\t(%d+)\t(%d+)\t([^\t]*)\t()')
  local granted = lease and grantOf(lease, tags or '')
  if not granted then return 'X' end
  local current = lineNamed(lines, VALUE)
  if not bodyAt or bodyAt > #offer or (current and (grantOf(current) or 0) > granted) then return 'C' end

  if window ~= '0' then
    local last = lineNamed(lines, 'i')
    local windowEnd = max(tonumber(last and last.rest) or 0, math.floor(latestMark(tags) / 1000)) + window
    if granted < windowEnd * 1000 then
      expires, till = int(math.min(expires, windowEnd)), math.min(till, windowEnd)
    end
  end
  till = max(tonumber(till), now + SHORTEST_STAY_MS)
  takeLine(lines, VALUE)
  lines[#lines + 1] = { name = VALUE, till = till, rest = lease.rest .. '\t' .. expires .. '\t' .. tags .. '\t' .. sub(offer, bodyAt) }
  keepValueUntil(till)
  return 'S' .. expires
end

-- Each verb returns its result, and the lines to save if it changed any.
local verbs = {}

-- V: a value whose load was allowed after the given time. N: none.
function verbs.look(_, lines, _, after)
  local value = lineNamed(lines, VALUE)
  if value and (grantOf(value) or 0) > tonumber(after) then return 'V' .. value.rest end
  return 'N'
end

-- Like look, but in place of N: F, a write is running. B, another load is. L, the lease is yours.
function verbs.claim(key, lines, token, after)
  if #lines > 0 then
    local found = verbs.look(key, lines, token, after)
    if found ~= 'N' then return found end
    if hasFence(lines) then return 'F' end
    local own = lineNamed(lines, LEASE .. token)
    local granted = own and grantOf(own, '')
    if granted then return 'L' .. int(granted) end
    takeLine(lines, LEASE .. token)
    for _, line in ipairs(lines) do
      granted = sub(line.name, 1, #LEASE) == LEASE and grantOf(line, '')
      if granted and granted > tonumber(after) then return 'B' .. int(granted) end
    end
  end
  return grantLease(lines, token), lines
end

function verbs.store(_, lines, token, offer)
  local lease = takeLine(lines, LEASE .. token)
  return redeem(lines, lease, offer), lease and lines
end

function verbs.renew(_, lines, token)
  local lease, fence = lineNamed(lines, LEASE .. token), lineNamed(lines, 'f' .. token)
  if fence then fence.till = now + ${FENCE_MS} end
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
  lines[#lines + 1] = { name = 'f' .. token, till = now + ${FENCE_MS}, rest = '' }
  return result, lines
end

-- Invalidates, lifts the token's fence, and stores the offered value if nothing came between the two.
function verbs.drop(key, lines, token, offer)
  local lease = lineNamed(lines, LEASE .. token)
  takeLine(lines, 'f' .. token)
  lines = invalidated(key, lines)
  return redeem(lines, lease, offer), lines
end

${SHORTCUTS_LUA}
local results = {}
for i = 4, #KEYS do
  local key, operation = KEYS[i], ARGV[i - 2]
  local verb, token, restAt = match(operation, '^(%a+)\t([^\t]*)\t()')
  local state = written[key]
  if state == nil then state = stored[i] end
  local result, lines = shortcuts[verb] and shortcuts[verb](key, state, token, operation, restAt)
  if not result then
    foundForeign = false
    result, lines = verbs[verb](key, readLines(state), token, sub(operation, restAt))
    if lines then save(key, lines, not state) end
    if foundForeign then result = '!' .. result end
  end
  results[i - 3] = result
end
if #changes > 0 then announce(concat(changes, '\t')) end
return finish(results)
`,
}
