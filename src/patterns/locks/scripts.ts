import { luaScript } from '../../redis/script.js'

/** A waiter that has not asked for this long is taken for dead. If it was not, it gets its old place back. */
const PLACE_MS = 300
/** Later arrivals stay out of the line until there is room. They lose nothing, as they say when they came. */
const MAX_PLACES = 32
/** So tokens still rise after the server's clock has stepped back by up to this. */
const TOKEN_LIFE_MS = 24 * 3600_000

// Each script serves `count` claims. ARGV: the usual time, the owners, and then each claim's time if any differs.
const claims = (count: string) => `
local count, answers = ${count}, {}
local function timeOf(i) return ARGV[1 + count + i] or ARGV[1] end`

/**
 * Wraps Lua that fills `answers` by calling `grant`. KEYS: the last fencing token, the claims' lines, and then
 * their locks. The usual time is the locks' TTL.
 */
const granting = (body: string) =>
  luaScript(`${claims('math.floor(#KEYS / 2)')}
local stored = redis.call('MGET', unpack(KEYS, 1, count + 1))
-- Starting from the time in microseconds, tokens rise even after the last one has expired or been lost.
local lastToken = math.max(tonumber(stored[1]) or 0, time[1] * 1000000 + time[2])
local token = lastToken

local function grant(i, ttl)
  if not redis.call('SET', KEYS[1 + count + i], ARGV[1 + i], 'NX', 'PX', ttl) then return nil end
  token = token + 1
  return token
end
${body}
if token > lastToken then redis.call('SET', KEYS[1], whole(token), 'PX', '${TOKEN_LIFE_MS}') end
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

/** A claim's time is its TTL. */
export const ACQUIRE = granting(`
for i = 1, count do
  local hasWaiters = stored[1 + i]
  answers[i] = not hasWaiters and grant(i, timeOf(i)) or 0
end`)

/** A claim's time is how long it has waited. */
export const TAKE_TURN = granting(`${LINES}
for i = 1, count do
  local lineKey, owner = KEYS[1 + i], ARGV[1 + i]
  local places, cameAt = readLine(lineKey, owner)
  cameAt = cameAt or math.max(0, now - tonumber(timeOf(i)))
  local ahead = 0
  for _, place in ipairs(places) do
    -- Without a rule for ties, two who came together would each wait for the other.
    if place.cameAt < cameAt or (place.cameAt == cameAt and place.name < owner) then ahead = ahead + 1 end
  end
  local granted = ahead == 0 and grant(i, ARGV[1])
  if not granted then table.insert(places, ahead + 1, { name = owner, cameAt = cameAt, askedAt = now }) end
  writeLine(lineKey, places)
  answers[i] = granted or -ahead
end`)

/** KEYS: the lines. */
export const LEAVE_LINE = luaScript(`${LINES}
for i, lineKey in ipairs(KEYS) do writeLine(lineKey, (readLine(lineKey, ARGV[1 + i]))) end
return {}`)

/** Runs `action` on each lock that is still its claim's. KEYS: the locks. */
const whereOwned = (action: string) =>
  luaScript(
    `${claims('#KEYS')}
local owners, freed = redis.call('MGET', unpack(KEYS)), {}
for i, lockKey in ipairs(KEYS) do
  answers[i] = owners[i] == ARGV[1 + i] and 1 or 0
  if answers[i] == 1 then ${action} end
end
if #freed > 0 then redis.call('DEL', unpack(freed)) end
return answers`,
    { readsTime: false },
  )

export const EXTEND = whereOwned(`redis.call('PEXPIRE', lockKey, timeOf(i), 'GT')`)

/** A claim's time is how long its lock stays taken. It is nobody's then, so a late renewal cannot lengthen it. */
export const RELEASE = whereOwned(`
    if timeOf(i) == '0' then freed[#freed + 1] = lockKey
    -- Deleting first lets a full server write.
    elseif redis.call('DEL', lockKey) == 1 then redis.call('SET', lockKey, '-', 'PX', timeOf(i)) end`)
