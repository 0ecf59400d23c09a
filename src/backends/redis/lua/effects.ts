import { LEASE_MS } from '../limits.js'
import { FORMAT, RESULT } from '../protocol.js'

/** What an operation may ask for. A `fenceTill` raises its token's fence until then, or at 0 lifts it. */
export const EFFECTS = 'fenceTill, invalidates, removes, abandons, endsLeases, wakes, grants, stores, notice'

/** Carries out what one operation has asked for, in this order. Values go to `texts`, which are written later. */
export const EFFECTS_LUA = `
if fenceTill then
  local left = fenceTill > 0 and { [token] = fenceTill } or nil
  for other, otherTill in pairs(fences or NOTHING) do
    if other ~= token then
      left = left or {}
      left[other] = otherTill
    end
  end
  local fenced = holds[fenceField] or NOTHING
  fenced = (left or fenced.last) and copyOf(fenced) or NOTHING
  if fenced ~= NOTHING then fenced.fences, fenced.till = left, max(fenced.till, fenceTill) end
  if fenceField == key then hold = fenced else holds[fenceField], changedHolds[fenceField] = fenced, fenced end
end

if invalidates then removes, endsLeases, notice = true, true, sub(key, #HEAD + 1) end

-- Where a reader has a window, a tombstone tells the next load when the change was. A committed change counts as
-- earlier by the commit window, but does not hide another's that may still be pending.
if removes then
  local changedAt = now - earlierMs
  if earlierMs > 0 then
    changedAt = max(changedAt, tonumber(string.match(startOf(key, texts[key]), '^${FORMAT} %S+ %d+ (%d+) ') or 0))
  end
  if changedAt ~= tombstoneAt then
    tombstoneAt, tombstoneTill = changedAt, whole(changedAt + sharedWindowMs)
    tombstone = changedAt + sharedWindowMs > now and '${FORMAT} - 0 ' .. whole(changedAt) .. ' '
  end
  texts[key], tills[key] = tombstone, tombstoneTill
end

if abandons and id == hold.last then
  if hold.first == id and not hold.isAwaited then
    endsLeases = true
  else
    hold, wakes = copyOf(hold), true
    hold.busyUntil, hold.followsFailure = 0, mayRecur or hold.followsFailure
  end
end

if hold.isAwaited and (wakes or endsLeases) then woken[#woken + 1] = sub(key, #HEAD + 1) end

if endsLeases and hold.last then hold = hold.fences and { till = hold.till, fences = hold.fences } or NOTHING end

if grants then
  firstLease = firstLease or { till = now + holdMs, first = clock, last = clock, busyUntil = now + ${LEASE_MS} }
  if hold == NOTHING then
    hold = firstLease
  else
    hold = copyOf(hold)
    hold.first, hold.last = hold.first or clock, clock
    hold.till, hold.busyUntil = max(hold.till, firstLease.till), firstLease.busyUntil
  end
end

if stores and isFull then
  result = ${RESULT.full}
elseif stores and text ~= '' then
  if id ~= stampId then stampId, stamp = id, string.format('${FORMAT} %s %d ', epoch, id) end
  result, texts[key], tills[key] = ${RESULT.done}, stamp .. text, till
end

if notice then notices[#notices + 1] = notice end
`
