import { FENCE_MS, FORMAT } from './lua-head.js'

/**
 * Part of the entries script. Most keys are missing or hold one line, and then these do what the verbs
 * would in a third of the time, since they do not take the state apart. Each returns nothing if it does
 * not apply.
 */
export const SHORTCUTS_LUA = String.raw`
local shortcuts, leaseUntil, afterToken, fenceUntil = {}
local BEFORE_TOKEN, BEFORE_VALUE = '${FORMAT}\n' .. LEASE, '${FORMAT}\n' .. VALUE .. '\t'

local function loneLease(token)
  if not leaseUntil then
    grantLease({}, token)
    leaseUntil = int(LEASE_UNTIL)
    afterToken = '\t' .. leaseUntil .. '\t' .. leaseRest .. '\n'
  end
  return BEFORE_TOKEN .. token .. afterToken
end

local function replace(key, state, till)
  redis.call('SET', key, state, 'PXAT', till)
  written[key] = state
end

local function leavesNothing(state)
  return lag == 0 and (not state or (sub(state, 1, ${FORMAT.length + 1}) == '${FORMAT}\n' and not find(state, '\nf', 1, true)))
end

local function validValue(state, after)
  local start, till, restAt, valueEpoch, stamp, granted, tags =
    match(state, '^([^\t]*\t)(%d+)\t()(%w+)\t(%d+)\t(%d+)\t%d+\t([^\t\n]*)\t')
  if start ~= BEFORE_VALUE or valueEpoch ~= epoch or tonumber(till) <= now then return end
  stamp, granted = tonumber(stamp), tonumber(granted)
  if granted <= after or granted > nowMicros or find(state, '\n', restAt, true) ~= #state then return end
  if (stamp < lastClear or (stamp < lastTag and tags ~= '')) and stamp < latestMark(tags) then return end
  return 'V' .. sub(state, restAt, -2)
end

function shortcuts.claim(key, state, token, operation, afterAt)
  if state then return validValue(state, tonumber(sub(operation, afterAt))) end
  state = loneLease(token)
  if not redis.call('SET', key, state, 'PXAT', leaseUntil, 'NX') then return end
  written[key] = state
  return leaseReply
end

function shortcuts.store(key, state, token, operation, offerAt)
  local start, lapses, rest, leaseEpoch, stamp = match(state or '', '^([^\t]*)\t(%d+)\t((%w+)\t(%d+)\t%d+)\n$')
  if start ~= BEFORE_TOKEN .. token or leaseEpoch ~= epoch or tonumber(lapses) <= now then return end
  if lastClear + lastTag > 0 and tonumber(stamp) < max(lastClear, lastTag) then return end
  local expires, till, tagsAt = match(operation, '^(%d+)\t(%d+)\t0()\t[^\t]*\t.', offerAt)
  local deadline = tonumber(till or 0)
  if deadline < now + SHORTEST_STAY_MS then return end
  replace(key, BEFORE_VALUE .. till .. '\t' .. rest .. '\t' .. expires .. sub(operation, tagsAt) .. '\n', till)
  if deadline > headUntil then keepValueUntil(deadline) end
  return 'S' .. expires
end

function shortcuts.seize(key, state, token)
  if not leavesNothing(state) then return end
  noteChange(key)
  state = loneLease(token)
  replace(key, state, leaseUntil)
  return leaseReply
end

function shortcuts.fence(key, state, token, operation, wantsLeaseAt)
  if wantsLeaseAt <= #operation or not leavesNothing(state) then return end
  noteChange(key)
  fenceUntil = fenceUntil or int(now + ${FENCE_MS})
  replace(key, '${FORMAT}\nf' .. token .. '\t' .. fenceUntil .. '\t\n', fenceUntil)
  return 'N'
end

function shortcuts.drop(key, state, token, operation, offerAt)
  if offerAt <= #operation or lag > 0 then return end
  if not leavesNothing(state) and match(state, '^${FORMAT}\nf([^\t]*)\t%d+\t\n$') ~= token then return end
  noteChange(key)
  if state then redis.call('DEL', key) end
  written[key] = false
  return 'X'
end
`
