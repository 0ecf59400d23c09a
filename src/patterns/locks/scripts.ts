import { luaScript } from '../../redis/script.js'

/** A waiter that has not asked for this long is taken for dead. If it was not, it gets its old place back. */
const PLACE_MS = 300
/** Later arrivals stay out of the line until there is room. They lose nothing, as they say when they came. */
const MAX_PLACES = 32

const READ_ALL_KEYS = `
local stored = redis.call('MGET', unpack(KEYS))`

/** Wraps Lua that fills `answers` by calling `grant`. KEYS[1] is the last fencing token, ARGV[1] its TTL. */
const granting = (body: string) =>
  luaScript(`${READ_ALL_KEYS}
-- Starting from the time in microseconds, tokens rise even after the last one has expired or been lost.
local lastToken = math.max(tonumber(stored[1]) or 0, time[1] * 1000000 + time[2])
local token, answers = lastToken, {}

local function grant(lockKey, owner, ttl)
  if not redis.call('SET', lockKey, owner, 'NX', 'PX', ttl) then return nil end
  token = token + 1
  return token
end
${body}
if token > lastToken then redis.call('SET', KEYS[1], whole(token), 'PX', ARGV[1]) end
return answers`)

/** A line is a string with a row for each waiter, earliest first: its name, when it came, and when it last asked. */
const LINES = String.raw`
-- Gives the live waiters other than owner, and when owner came if it is among them.
local function readLine(lineKey, owner)
  local places, ownCameAt = {}, nil
  for name, cameAt, askedAt in string.gmatch(redis.call('GET', lineKey) or '', '(%S+) (%d+) (%d+)') do
    if name == owner then
      ownCameAt = tonumber(cameAt)
    -- The server's clock may have stepped back.
    elseif math.abs(now - tonumber(askedAt)) < ${PLACE_MS} then
      places[#places + 1] = { name = name, cameAt = tonumber(cameAt), askedAt = tonumber(askedAt) }
    end
  end
  return places, ownCameAt
end

-- The line expires with its last live waiter, so that its absence means that nobody waits.
local function writeLine(lineKey, places)
  if #places == 0 then return redis.call('DEL', lineKey) end
  local rows, lastAskedAt = {}, 0
  for i = 1, math.min(#places, ${MAX_PLACES}) do
    rows[i] = string.format('%s %d %d', places[i].name, places[i].cameAt, places[i].askedAt)
    lastAskedAt = math.max(lastAskedAt, places[i].askedAt)
  end
  local ttl = ${PLACE_MS} - math.max(0, now - lastAskedAt)
  redis.call('SET', lineKey, table.concat(rows, '\n'), 'PX', whole(ttl))
end`

/** KEYS, after the token's: a lock and its line per claim. ARGV, after the token's: an owner and a TTL. */
export const ACQUIRE = granting(`
for i = 2, #KEYS, 2 do
  local hasWaiters = stored[i + 1]
  answers[#answers + 1] = not hasWaiters and grant(KEYS[i], ARGV[i], ARGV[i + 1]) or 0
end`)

/** As `ACQUIRE`, with a third argument per claim: how long it has waited. */
export const TAKE_TURN = granting(`${LINES}
for i = 1, math.floor(#KEYS / 2) do
  local lockKey, lineKey = KEYS[2 * i], KEYS[2 * i + 1]
  local owner, ttl, waitedMs = ARGV[3 * i - 1], ARGV[3 * i], tonumber(ARGV[3 * i + 1])
  local places, cameAt = readLine(lineKey, owner)
  cameAt = cameAt or math.max(0, now - waitedMs)
  local ahead = 0
  for _, place in ipairs(places) do
    -- Without a rule for ties, two who came together would each wait for the other.
    if place.cameAt < cameAt or (place.cameAt == cameAt and place.name < owner) then ahead = ahead + 1 end
  end
  local granted = ahead == 0 and grant(lockKey, owner, ttl)
  if not granted then table.insert(places, ahead + 1, { name = owner, cameAt = cameAt, askedAt = now }) end
  writeLine(lineKey, places)
  answers[i] = granted or -ahead
end`)

/** KEYS: the lines. ARGV: who leaves each. */
export const LEAVE_LINE = luaScript(`${LINES}
for i, lineKey in ipairs(KEYS) do writeLine(lineKey, (readLine(lineKey, ARGV[i]))) end
return {}`)

/** Runs `action` on each lock that is still its owner's. KEYS: the locks. ARGV: an owner and a TTL per lock. */
const whereOwned = (action: string) => `
local answers = {}
for i, lockKey in ipairs(KEYS) do
  local owner, ttl = ARGV[2 * i - 1], ARGV[2 * i]
  answers[i] = redis.call('GET', lockKey) == owner and 1 or 0
  if answers[i] == 1 then ${action} end
end
return answers`

export const EXTEND = { source: whereOwned(`redis.call('PEXPIRE', lockKey, ttl, 'GT')`) }

/** The lock is then nobody's, so that a renewal that was on its way cannot lengthen it. */
export const RELEASE_LATER = { source: whereOwned(`redis.call('SET', lockKey, '-', 'PX', ttl)`) }

/** KEYS: the locks. ARGV: their owners. */
export const RELEASE = luaScript(
  `${READ_ALL_KEYS}
local answers, owned = {}, {}
for i, lockKey in ipairs(KEYS) do
  answers[i] = stored[i] == ARGV[i] and 1 or 0
  if answers[i] == 1 then owned[#owned + 1] = lockKey end
end
if #owned > 0 then redis.call('DEL', unpack(owned)) end
return answers`,
  { readsTime: false },
)
