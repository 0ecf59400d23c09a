import { FENCE_MS, HEAD_LUA, LEASE_MS } from './lua-head.js'
import { SHORTCUTS_LUA } from './lua-shortcuts.js'
import { VERBS_LUA } from './lua-verbs.js'

/**
 * Runs one operation on each entry key, in order. ARGV[2…]: `verb <tab> token <tab> rest`. A `store` or
 * `drop` with a rest, which is the lag window, is followed by its offer: a state that holds just the value.
 *
 * All that is known about a key is one Redis string, so eviction takes all of it or none. After the format
 * come lines of tab-separated fields, each with a name and the time at which it lapses:
 *
 *     v<version>          until  epoch  stamp  granted  expires  tags  body      a value
 *     l<version>:<token>  until  epoch  stamp  granted                           a lease
 *     f<token>            until                                                  a write's fence
 *     i                   until  time                                            the last invalidation
 *
 * Invalidation removes the leases, and a value is stored only in exchange for the very lease that it was
 * loaded under. That also makes each operation safe to run twice or late. How old is too old is the
 * client's decision.
 */
export const ENTRIES_SCRIPT = {
  source: String.raw`${HEAD_LUA}
local resource, version, lag = match(settings, '^([^\t]*)\t([^\t]*)\t(%d+)')
local VALUE, LEASE = 'v' .. version, 'l' .. version .. ':'
local LEASE_UNTIL, FENCE_UNTIL = now + ${LEASE_MS}, now + ${FENCE_MS}
-- Even a value that expired while it loaded stays a moment, for those who began to wait in time.
local SHORTEST_STAY_MS = 250
lag = tonumber(lag)

local written, changes, marksSeen, grant = {}, {}, {}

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

-- Whether a value or lease with this grant and these tags has not been invalidated since.
local function isValid(grantEpoch, stamp, granted, tags)
  if grantEpoch ~= epoch or granted > nowMicros then return false end
  return (stamp >= lastClear and (stamp >= lastTag or tags == '')) or stamp >= latestMark(tags)
end

local function newGrant()
  if not grant then
    keepHeadUntil(LEASE_UNTIL)
    grant = epoch .. '\t' .. int(seq) .. '\t' .. int(nowMicros)
  end
  return grant
end

local function noteChange(key)
  if #changes == 0 then
    allowWhenFull()
    keepHeadUntil(LEASE_UNTIL)
  end
  changes[#changes + 1] = 'k' .. sub(key, #HEAD + 2)
end

local function keepValueUntil(till)
  keepHeadUntil(till)
  if till - now > longestLife then longestLife, isHeadChanged = till - now + 1000, true end
end

${SHORTCUTS_LUA}

-- Defined on first need, since making these functions takes longer than most operations.
local function defineVerbs()
${VERBS_LUA}
end

local results, argument, runVerb = {}, 2
for i = 4, #KEYS do
  local key, offer = KEYS[i]
  local verb, token, rest = match(ARGV[argument], '^(%a+)\t([^\t]*)\t(.*)')
  if rest ~= '' and (verb == 'store' or verb == 'drop') then
    argument = argument + 1
    offer = ARGV[argument]
  end
  argument = argument + 1
  local state = written[key]
  if state == nil then state = stored[i] end
  local result = shortcuts[verb] and shortcuts[verb](key, state, token, rest, offer)
  if not result then
    runVerb = runVerb or defineVerbs()
    result = runVerb(verb, key, state, token, rest, offer)
  end
  results[i - 3] = result
end
if #changes > 0 then announce(concat(changes, '\t')) end
return finish(results)
`,
}
