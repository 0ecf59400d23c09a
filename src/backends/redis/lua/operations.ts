import { CLOCK_TOLERANCE_MS, FENCE_MS, LEASE_MS, SHORTEST_MEMORY_MS } from '../limits.js'
import { RESULT, type Step } from '../protocol.js'

interface Operation {
  /** The names of its arguments, as `Step` has them. */
  readonly takes: string
  /** Whether it has a `text` too. */
  readonly hasText?: true
  /** Decides, from its `key`, `hold` and `fences`. It sets its `result`, and asks for effects from `effects.ts`. */
  readonly lua: string
}

/**
 * A hold has the ids of the `first` and `last` lease since the key's last invalidation, and any lease between the
 * two may store its value. An invalidation takes both away.
 */
const HAS_LEASE =
  'hold.last and hold.first <= id and id <= hold.last and leaseEpoch == epoch and id > clearedAt and id > serverSince'
const IS_BUSY = 'hold.last and hold.busyUntil > now and hold.last > max(clearedAt, serverSince)'
const IS_FENCED = '(fences or bypasses[resource])'
const MAY_BE_FENCED = `(${IS_FENCED} or (isStrong and now < fencedUntil))`

/** Each operation, once, with the most frequent first. */
export const OPERATIONS: Record<Step[0], Operation> = {
  // It looks only at the start of a value, and the client judges the rest. The claims have the last keys of a run.
  claim: {
    takes: 'refusedValue, refusedLease',
    lua: `
      if ${MAY_BE_FENCED} then
        result = ${RESULT.fenced}
      elseif ${IS_BUSY} and hold.last > refusedLease then
        result = { hold.last, math.floor(hold.last / 1000), hold.busyUntil - now, hold.followsFailure and 1 or 0 }
        if not hold.isAwaited then
          hold = copyOf(hold)
          hold.isAwaited = true
        end
      else
        claimedValues = claimedValues or redis.call('EXISTS', unpack(KEYS, 4 + position))
        local start = (claimedValues > 0 or texts[key]) and startOf(key, texts[key]) or ''
        id = start ~= '' and idIn(start, epoch)
        if id and id > max(clearedAt, refusedValue) and id <= clock then
          result = ${RESULT.stored}
        elseif isFull then
          result = ${RESULT.full}
        else
          result, grants = start, true
        end
      end`,
  },

  // Without a text, it only checks the lease.
  commit: {
    takes: 'leaseEpoch, id, till',
    hasText: true,
    lua: `
      if not (${HAS_LEASE}) then
        result = ${RESULT.refused}
      elseif text == '' then
        result, abandons, mayRecur = ${RESULT.done}, true, true
      elseif id == hold.last then
        stores, usesVersion, endsLeases = true, true, true
      else
        -- A later load is running. It may replace this value, and an earlier one may not.
        hold = copyOf(hold)
        hold.first, hold.busyUntil = id + 1, 0
        stores, usesVersion, wakes = true, true, true
      end`,
  },

  // Also renews a fence, and raises one again that was lost.
  fence: {
    takes: 'token, earlierMs, wantsLease',
    lua: `
      fenceTill, invalidates = now + ${FENCE_MS}, not (fences and fences[token])
      if wantsLease and not ${MAY_BE_FENCED} then result, grants = ${RESULT.done}, true end`,
  },

  // While the fence stood, nobody could cache anything, so there is nothing new to announce.
  lift: {
    takes: 'token, earlierMs',
    lua: `fenceTill, removes, invalidates = 0, true, not (fences and fences[token])`,
  },

  // A feed's change is committed, and so counts as earlier.
  invalidate: { takes: 'earlierMs', lua: `invalidates = true` },

  // Past its deadline the caller may have given up, and another's newer write may have come between.
  // If the clock has stepped back since the caller read it, the value's date lies in the future.
  set: {
    takes: 'deadline, till',
    hasText: true,
    lua: `
      invalidates, earlierMs = true, 0
      if not (${IS_FENCED} or now > deadline or earliest > now + ${CLOCK_TOLERANCE_MS}) then
        id, stores, usesVersion = clock, true, true
      end`,
  },

  sync: { takes: '', lua: '' },

  mark: {
    takes: 'member, tag, stage, commitWindowMs',
    lua: `
      marked, pendingMs = marked or {}, max(pendingMs, commitWindowMs)
      marked[member] = marked[member] ~= 'pending' and stage or 'pending'
      notice = 't' .. tag`,
  },

  abandon: { takes: 'leaseEpoch, id, mayRecur', lua: `abandons = ${HAS_LEASE}` },

  renew: {
    takes: 'leaseEpoch, id',
    lua: `
      if ${HAS_LEASE} then
        hold, usesVersion = copyOf(hold), true
        hold.till, hold.busyUntil = max(hold.till, now + holdMs), now + ${LEASE_MS}
      end`,
  },

  // Replaces a ledger's page, if that is still the one with this id.
  swap: {
    takes: 'id, till',
    hasText: true,
    lua: `
      if idIn(startOf(key, texts[key]), epoch) == id then
        id, stores, isChanged, partitionMs = clock, true, true, max(partitionMs, till - now)
      end`,
  },

  clear: {
    takes: '',
    lua: `
      clearedAt, lastClear, profileMs = clock, clock, max(profileMs, ${SHORTEST_MEMORY_MS} + sharedWindowMs)
      notice = 'c' .. resource`,
  },

  depend: {
    takes: 'ms',
    lua: `dependantsUntil, profileMs = max(dependantsUntil, now + ms), max(profileMs, ms)`,
  },

  // Fences every key of the resource. At 0 ms, it ends that.
  bypass: {
    takes: 'ms',
    lua: `
      if bypasses == NOTHING then bypasses = {} end
      bypasses[resource], isChanged = ms > 0 and now + ms or nil, true`,
  },

  listBypasses: {
    takes: '',
    lua: `
      result = {}
      for name, till in pairs(bypasses) do result[#result + 1] = { name, till - now } end`,
  },

  showHold: {
    takes: '',
    lua: `
      local fencedTill = isStrong and fencedUntil or 0
      for _, till in pairs(fences or NOTHING) do fencedTill = max(fencedTill, till) end
      result = { ${IS_BUSY} and hold.last or 0, max(0, fencedTill - now) }`,
  },
}
