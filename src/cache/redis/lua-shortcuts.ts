import { FORMAT } from './lua-head.js'

/**
 * Part of the entries script. Most keys are missing or hold one line, and then these do what the verbs
 * would in a third of the time, since they do not take the state apart. Each returns nothing if it does
 * not apply.
 */
export const SHORTCUTS_LUA = String.raw`
local shortcuts, grantsSeen, leaseUntil, leaseReply, afterToken, fenceUntil = {}, {}
local BEFORE_TOKEN, BEFORE_VALUE = '${FORMAT}\n' .. LEASE, '${FORMAT}\n' .. VALUE .. '\t'

local function loneLease(token)
  if not leaseUntil then
    leaseUntil, leaseReply = int(LEASE_UNTIL), 'L' .. newGrant()
    afterToken = '\t' .. leaseUntil .. '\t' .. grant .. '\n'
  end
  return BEFORE_TOKEN .. token .. afterToken
end

local function replace(key, state, till)
  redis.call('SET', key, state, 'PXAT', till)
  written[key] = state
end

local function leavesNothing(state)
  if lag > 0 then return false end
  return not state or (sub(state, 1, ${FORMAT.length + 1}) == '${FORMAT}\n' and not find(state, '\nf', 1, true))
end

function shortcuts.claim(key, state, token, after)
  if not state then
    state = loneLease(token)
    if not redis.call('SET', key, state, 'PXAT', leaseUntil, 'NX') then return end
    written[key] = state
    return leaseReply
  end
  local start, till, restAt, valueEpoch, stamp, granted, tags =
    match(state, '^([^\t]*\t)(%d+)\t()(%w+)\t(%d+)\t(%d+)\t%d+\t([^\t\n]*)\t')
  if start ~= BEFORE_VALUE or tonumber(till) <= now or find(state, '\n', restAt, true) ~= #state then return end
  granted = tonumber(granted)
  if granted > tonumber(after) and isValid(valueEpoch, tonumber(stamp), granted, tags) then
    return 'V' .. sub(state, restAt, -2)
  end
end

function shortcuts.store(key, state, token, window, offer)
  local start = BEFORE_TOKEN .. token
  if window ~= '0' or not state or sub(state, 1, #start) ~= start or sub(offer, -2) == '\t\n' then return end
  -- Leases from one batch differ only in their tokens.
  local lease = sub(state, #start + 1)
  local leaseGrant = grantsSeen[lease]
  if not leaseGrant then
    local lapses, found, leaseEpoch, stamp = match(lease, '^\t(%d+)(\t(%w+)\t(%d+)\t%d+)\n$')
    if not found or leaseEpoch ~= epoch or tonumber(lapses) <= now or tonumber(stamp) < max(lastClear, lastTag) then return end
    leaseGrant = found .. '\t'
    grantsSeen[lease] = leaseGrant
  end
  local grantAt = find(offer, '\t', #BEFORE_VALUE + 1, true)
  local till = sub(offer, #BEFORE_VALUE + 1, grantAt - 1)
  local deadline = tonumber(till)
  if deadline < now + SHORTEST_STAY_MS or sub(offer, grantAt, grantAt + #leaseGrant - 1) ~= leaseGrant then return end
  replace(key, offer, till)
  if deadline > headUntil then keepValueUntil(deadline) end
  return 'S'
end

function shortcuts.seize(key, state, token)
  if not leavesNothing(state) then return end
  noteChange(key)
  state = loneLease(token)
  replace(key, state, leaseUntil)
  return leaseReply
end

function shortcuts.fence(key, state, token, wantsLease)
  if wantsLease ~= '' or not leavesNothing(state) then return end
  noteChange(key)
  fenceUntil = fenceUntil or int(FENCE_UNTIL)
  replace(key, '${FORMAT}\nf' .. token .. '\t' .. fenceUntil .. '\t\n', fenceUntil)
  return 'N'
end

function shortcuts.drop(key, state, token, _, offer)
  if offer or lag > 0 then return end
  if not leavesNothing(state) and match(state, '^${FORMAT}\nf([^\t]*)\t%d+\t\n$') ~= token then return end
  noteChange(key)
  if state then redis.call('DEL', key) end
  written[key] = false
  return 'X'
end
`
