import { CLOCK_TOLERANCE_MS, FENCE_MS, LEASE_MS, SHORTEST_MEMORY_MS } from '../limits.js'
import { FORMAT, RESULT, START_LENGTH, type Step } from '../protocol.js'

/**
 * What the operations share. A hold has the ids of the `first` and `last` lease since the key's last invalidation,
 * and any lease between the two may store its value. An invalidation takes both away.
 */
const SHARED_LUA = `
local texts, tills, notices, woken, marked = {}, {}, {}, {}, {}
local nextText, pendingMs = 2, 0

local function setHold(field, hold)
  holds[field], changedHolds[field], isChanged = hold, hold or false, true
end

local function editHold(field)
  local hold = holds[field] or NOTHING
  hold = {
    till = hold.till or 0, first = hold.first, last = hold.last, busyUntil = hold.busyUntil,
    isAwaited = hold.isAwaited, followsFailure = hold.followsFailure, fences = hold.fences,
  }
  setHold(field, hold)
  return hold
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
  local hold = holds[version == '' and key or unversioned(key)]
  return hold and hold.fences or bypasses[resource]
end

-- Raises the token's fence until the given time, or without one lifts it. Returns whether it was up.
local function setFence(key, token, till)
  local field = unversioned(key)
  local old = holds[field] or NOTHING
  local fences = till and { [token] = till }
  for other, otherTill in pairs(old.fences or NOTHING) do
    if other ~= token then
      fences = fences or {}
      fences[other] = otherTill
    end
  end
  if fences or old.last then
    local hold = editHold(field)
    hold.fences, hold.till = fences, max(hold.till, till or 0)
  else
    setHold(field, nil)
  end
  return old.fences and old.fences[token]
end

-- Where a reader has a window, a tombstone tells the next load when the change was. A committed change counts as
-- earlier by the commit window, but does not hide another's that may still be pending.
local tombstoneAt, tombstone, tombstoneTill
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
  if changedAt ~= tombstoneAt then
    tombstoneAt, tombstoneTill = changedAt, whole(changedAt + profile.windowMs)
    tombstone = changedAt + profile.windowMs > now and '${FORMAT} - 0 ' .. whole(changedAt) .. ' '
  end
  texts[key], tills[key] = tombstone, tombstoneTill
end

local function invalidate(key, earlierMs)
  removeValue(key, earlierMs)
  endLeases(key)
  notices[#notices + 1] = sub(key, #HEAD + 1)
end

local stampId, stamp
local function store(key, id, text, till)
  if isFull then return ${RESULT.full} end
  if text == '' then return ${RESULT.refused} end
  if id ~= stampId then stampId, stamp = id, '${FORMAT} ' .. epoch .. ' ' .. whole(id) .. ' ' end
  texts[key], tills[key] = stamp .. text, till
  return ${RESULT.done}
end

local function idIn(start)
  return tonumber(string.match(start, '^${FORMAT} ' .. epoch .. ' (%d+) ') or 0)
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
  return isValid and leaseEpoch == epoch and id > profile.clearedAt and id > serverSince and hold
end

local function abandon(key, hold, id, mayRecur)
  if not hold or id ~= hold.last then return end
  if hold.first == id and not hold.isAwaited then return endLeases(key) end
  hold = editHold(key)
  hold.busyUntil, hold.followsFailure = 0, mayRecur or hold.followsFailure
  wake(key, hold)
end
`

/** A claim runs after the values are written, and looks only at the start of one. The client judges the rest. */
export const CLAIM_LUA = `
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
end`

interface Operation {
  /** The names of its arguments, as `Step` has them. It also has its `key`. */
  readonly takes: string
  /** Whether it has a `text` too. */
  readonly hasText?: true
  readonly lua: string
}

/** Each of the other operations, once, with the most frequent first. */
const OPERATIONS: Record<Exclude<Step[0], 'claim'>, Operation> = {
  // Without a text, it only checks the lease.
  commit: {
    takes: 'leaseEpoch, id, till',
    hasText: true,
    lua: `
      local hold = holdOfLease(key, leaseEpoch, id)
      if not hold then return ${RESULT.refused} end
      if text == '' then
        abandon(key, hold, id, true)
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
      registerVersion()
      return store(key, id, text, till)`,
  },

  // Also renews a fence, and raises one again that was lost.
  fence: {
    takes: 'token, earlierMs, wantsLease',
    lua: `
      local getsLease = wantsLease and not (isFenced(key) or (isStrong and now < fencedUntil))
      if setFence(key, token, now + ${FENCE_MS}) then return end
      invalidate(key, earlierMs)
      if not getsLease then return end
      grantLease(key)
      return ${RESULT.done}`,
  },

  // While the fence stood, nobody could cache anything, so there is nothing new to announce.
  lift: {
    takes: 'token, earlierMs',
    lua: `if setFence(key, token, nil) then removeValue(key, earlierMs) else invalidate(key, earlierMs) end`,
  },

  // A feed's change is committed, and so counts as earlier.
  invalidate: { takes: 'earlierMs', lua: `invalidate(key, earlierMs)` },

  // Past its deadline the caller may have given up, and another's newer write may have come between.
  // If the clock has stepped back since the caller read it, the value's date lies in the future.
  set: {
    takes: 'deadline, till',
    hasText: true,
    lua: `
      invalidate(key, 0)
      if isFenced(key) or now > deadline or earliest > now + ${CLOCK_TOLERANCE_MS} then return ${RESULT.refused} end
      registerVersion()
      return store(key, clock, text, till)`,
  },

  sync: { takes: '', lua: '' },

  mark: {
    takes: 'member, tag, stage, commitWindowMs',
    lua: `
      pendingMs = max(pendingMs, commitWindowMs)
      marked[member] = marked[member] ~= 'pending' and stage or 'pending'
      notices[#notices + 1] = 't' .. tag`,
  },

  abandon: {
    takes: 'leaseEpoch, id, mayRecur',
    lua: `abandon(key, holdOfLease(key, leaseEpoch, id), id, mayRecur)`,
  },

  renew: {
    takes: 'leaseEpoch, id',
    lua: `
      if not holdOfLease(key, leaseEpoch, id) then return end
      registerVersion()
      local hold = editHold(key)
      hold.till, hold.busyUntil = max(hold.till, now + holdMs), now + ${LEASE_MS}`,
  },

  // Replaces a ledger's page, if that is still the one with this id.
  swap: {
    takes: 'id, till',
    hasText: true,
    lua: `
      if idIn(readOrForeign('GETRANGE', key, '0', '${START_LENGTH - 1}')) ~= id then return ${RESULT.refused} end
      isChanged = true
      keepPartition(till - now)
      return store(key, clock, text, till)`,
  },

  clear: {
    takes: '',
    lua: `
      profile.clearedAt, lastClear = clock, clock
      keepProfile(${SHORTEST_MEMORY_MS} + profile.windowMs)
      notices[#notices + 1] = 'c' .. resource`,
  },

  depend: {
    takes: 'ms',
    lua: `
      profile.dependantsUntil = max(profile.dependantsUntil, now + ms)
      keepProfile(ms)`,
  },

  // Fences every key of the resource. At 0 ms, it ends that.
  bypass: {
    takes: 'ms',
    lua: `
      if bypasses == NOTHING then bypasses = {} end
      bypasses[resource], isChanged = ms > 0 and now + ms or nil, true
      keepPartition(ms)`,
  },

  listBypasses: {
    takes: '',
    lua: `
      local list = {}
      for name, till in pairs(bypasses) do list[#list + 1] = { name, till - now } end
      return list`,
  },

  showHold: {
    takes: '',
    lua: `
      local hold, fencedTill = holds[key] or NOTHING, isStrong and fencedUntil or 0
      for _, till in pairs((holds[unversioned(key)] or NOTHING).fences or NOTHING) do fencedTill = max(fencedTill, till) end
      local isLeased = hold.last and hold.last > max(profile.clearedAt, serverSince) and hold.busyUntil > now
      return { isLeased and hold.last or 0, max(0, fencedTill - now) }`,
  },
}

function branchOf([verb, { takes, hasText, lua }]: [string, Operation]): string {
  const args = takes === '' ? [] : takes.split(', ').map((_, i) => `request[at + ${i + 1}]`)
  return [
    `if verb == '${verb}' then`,
    takes && `local ${takes} = ${args.join(', ')}`,
    `at = at + ${args.length + 1}`,
    hasText && 'local text = ARGV[nextText]; nextText = nextText + 1',
    lua,
  ]
    .filter(Boolean)
    .join('\n')
}

/** `operate` runs the operation at `at` in the request. They are its branches, since each run pays for each function. */
export const OPERATIONS_LUA = `${SHARED_LUA}
local function operate(verb, key)
${Object.entries(OPERATIONS).map(branchOf).join('\nelse')}
end
end
`
