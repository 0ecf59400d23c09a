import { FORMAT, START_LENGTH } from '../protocol.js'

/**
 * The script's only functions. Redis makes each anew on every run, and pays as much again for each variable that
 * one captures. So these take what they need as arguments, and the rest of the script is a plain sequence.
 */
export const HELPERS_LUA = `
local function readOrForeign(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if string.find(reply.err, 'WRONGTYPE', 1, true) then return '?' end
  redis.call(...)
end

-- The start of a key's string. Where this run will write or remove that, it is 'pending'.
local function startOf(key, pending)
  if pending ~= nil then return string.sub(pending or '', 1, ${START_LENGTH}) end
  return readOrForeign('GETRANGE', key, '0', '${START_LENGTH - 1}')
end

local function idIn(start, epoch)
  return tonumber(string.match(start, '^${FORMAT} ' .. epoch .. ' (%d+) ') or 0)
end

-- A full server refuses only a script's first write, and only if that one may take memory. Invalidations
-- must still get through, and values and leases must not. So this comes before any other write.
local function findsFull(state)
  local reply = redis.pcall('HSET', state, 'format', '${FORMAT}')
  local isFull = type(reply) == 'table' and string.find(reply.err, 'OOM', 1, true) ~= nil
  if isFull then redis.call('HDEL', state, 'format') end
  return isFull
end

-- Each record ends with a table of names, and the times until which they hold. It is nil if none still does.
local function readTimes(text, at, now)
  local times
  while at <= #text do
    local isWhole, name, till, rest = pcall(struct.unpack, '>sd', text, at)
    if not isWhole then break end
    if till > now then
      times = times or {}
      times[name] = till
    end
    at = rest
  end
  return times
end

local function withTimes(text, times)
  if not times then return text end
  for name, till in pairs(times) do text = text .. struct.pack('>sd', name, till) end
  return text
end

local function copyOf(hold)
  return {
    till = hold.till or 0, first = hold.first, last = hold.last, busyUntil = hold.busyUntil,
    isAwaited = hold.isAwaited, followsFailure = hold.followsFailure, fences = hold.fences,
  }
end
`
