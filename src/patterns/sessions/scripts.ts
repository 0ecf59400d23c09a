import { luaScript } from '../../redis/script.js'
import { MAX_AGE_PREFIX, NOBODY } from './records.js'

// A session is stored as "DEADLINE OWNER DATA", the deadline in 13 digits. An owner has an index in each
// partition, beside its sessions there, so every step is atomic on a Cluster too.
//
// A session that has an owner is live only while the owner's index lists it. So if Redis evicts an index,
// no session is left that `destroyAll` cannot find.

/**
 * KEYS[1] is the partition's prefix, for the keys that only stored data can name. No key has that name, so a
 * Cluster refuses the script while the slot is half moved, when an index would seem to be missing.
 * ARGV[1] is idleMs.
 */
const COMMON = `
local idleMs = tonumber(ARGV[1])
local function idIn(key) return string.sub(key, #KEYS[1] + 4) end
local function indexOf(owner) return KEYS[1] .. 'o1:' .. owner end

-- Gives the deadline, the owner and where the data starts.
local function parse(record) return string.match(record, '^(%d+) (%S+) ()') end

local function expiryOf(record, deadline, dataAt)
  local maxAge = string.match(record, '^${MAX_AGE_PREFIX}([1-9]%d*)[,}]', dataAt)
  local windowMs = maxAge and math.min(idleMs, tonumber(maxAge)) or idleMs
  return whole(math.min(now + windowMs, tonumber(deadline)))
end

-- Like parse, but gives nothing if the session has ended. Looking in the index also keeps that from eviction.
local function open(key, record)
  if not record then return end
  local deadline, owner, dataAt = parse(record)
  if owner == '${NOBODY}' then return deadline, owner, dataAt end
  local id = idIn(key)
  -- Not ZSCORE, which the documented ACL does not grant.
  for _, listed in ipairs(redis.call('ZRANGE', indexOf(owner), deadline, deadline, 'BYSCORE')) do
    if listed == id then return deadline, owner, dataAt end
  end
  redis.call('DEL', key)
end`

const sessionScript = (body: string) => luaScript(COMMON + body, { hasUndeclaredKeys: true })

/** KEYS, after the prefix: the sessions. */
const slide = (answer: string) =>
  sessionScript(`

local answers = redis.call('MGET', unpack(KEYS, 2))
for i, record in ipairs(answers) do
  local deadline, _, dataAt = open(KEYS[i + 1], record)
  if deadline then redis.call('PEXPIREAT', KEYS[i + 1], expiryOf(record, deadline, dataAt)) end
  answers[i] = deadline and ${answer} or false
end
return answers`)

export const GET = slide('record')
export const TOUCH = slide('1')

/**
 * Calls `step` with each call's keys and arguments, and gives its answers. ARGV: idleMs, absoluteMs, markMs,
 * then the calls'. A full server refuses to add data only until a script has written, so a step that must
 * work there deletes first.
 */
const writeEach = (keyCount: number, argumentCount: number, step: string) =>
  sessionScript(`
local absoluteMs, markMs = tonumber(ARGV[2]), ARGV[3]

-- Gives the record, and when it expires.
local function compose(deadline, owner, data)
  local record = deadline .. ' ' .. owner .. ' ' .. data
  return record, expiryOf(record, deadline, #record - #data + 1)
end

local function addToIndex(key, deadline, owner)
  if owner == '${NOBODY}' then return end
  local index = indexOf(owner)
  redis.call('ZREMRANGEBYSCORE', index, '-inf', '(' .. whole(now))
  redis.call('ZADD', index, deadline, idIn(key))
  local lastDeadline = redis.call('ZRANGE', index, -1, -1, 'WITHSCORES')[2]
  redis.call('PEXPIREAT', index, whole(lastDeadline))
end

-- Says whether the session was live.
local function removeFromIndex(key, owner)
  return owner == '${NOBODY}' or redis.call('ZREM', indexOf(owner), idIn(key)) == 1
end
${step}

local answers = {}
for i = 0, math.floor((#KEYS - 1) / ${keyCount}) - 1 do
  local keyAt, at = 2 + i * ${keyCount}, 4 + i * ${argumentCount}
  answers[i + 1] = step({ unpack(KEYS, keyAt, keyAt + ${keyCount - 1}) }, unpack(ARGV, at, at + ${argumentCount - 1}))
end
return answers`)

/** Keys: the session, its mark and its owner's index. */
export const CREATE = writeEach(
  3,
  2,
  `
local function step(keys, data, isForeign)
  local key, mark, index = unpack(keys)
  if isForeign == 'true' and not redis.call('SET', mark, '', 'NX', 'PX', markMs) then return 0 end
  local deadline, owner = whole(now + absoluteMs), idIn(index)
  local record, expiresAt = compose(deadline, owner, data)
  -- NX, since the mark of a live session may have been evicted.
  if not redis.call('SET', key, record, 'NX', 'PXAT', expiresAt) then return 0 end
  addToIndex(key, deadline, owner)
  return 1
end`,
)

/** The answer of `UPDATE` for a session that would grow on a full server. */
export const NO_ROOM = -1
/** A logout may save a little more than there was, such as `null` for the user 7. */
const LOGOUT_GROWTH_BYTES = 16

/** Keys: the session, and the index of its new owner, whose name is empty if the owner stays. */
export const UPDATE = writeEach(
  2,
  1,
  `
local isFull = false
local function trySet(key, record, expiresAt)
  if isFull then return false end
  local reply = redis.pcall('SET', key, record, 'PXAT', expiresAt)
  if reply.err and not string.find(reply.err, 'OOM') then error(reply) end
  isFull = reply.err ~= nil
  return not isFull
end

local function step(keys, data)
  local key, owner = keys[1], idIn(keys[2])
  local old = redis.call('GET', key)
  local deadline, oldOwner = open(key, old)
  if not deadline then return 0 end
  if owner == '' then owner = oldOwner end
  local record, expiresAt = compose(deadline, owner, data)
  if not trySet(key, record, expiresAt) then
    -- Many applications log out by saving the session without its user.
    local losesOwner = oldOwner ~= '${NOBODY}' and owner ~= oldOwner
    if #record > #old + ${LOGOUT_GROWTH_BYTES} and not losesOwner then return ${NO_ROOM} end
    redis.call('DEL', key)
    redis.call('SET', key, record, 'PXAT', expiresAt)
  end
  if owner ~= oldOwner then
    removeFromIndex(key, oldOwner)
    addToIndex(key, deadline, owner)
  end
  return 1
end`,
)

/** Keys: the session, and where it moves to. */
export const ROTATE = writeEach(
  2,
  0,
  `
local function step(keys)
  local key, newKey = unpack(keys)
  local record = redis.call('GET', key)
  if not record then return 0 end
  local deadline, owner, dataAt = parse(record)
  redis.call('DEL', key)
  if not removeFromIndex(key, owner) then return 0 end
  redis.call('SET', newKey, record, 'PXAT', expiryOf(record, deadline, dataAt))
  addToIndex(newKey, deadline, owner)
  return 1
end`,
)

/** Keys: the session and its mark. */
export const DESTROY = writeEach(
  2,
  1,
  `
local function step(keys, isForeign)
  local key, mark = unpack(keys)
  local record = redis.call('GET', key)
  redis.call('DEL', key)
  if isForeign == 'true' then redis.call('SET', mark, '', 'PX', markMs) end
  if not record then return 0 end
  local _, owner = parse(record)
  return removeFromIndex(key, owner) and 1 or 0
end`,
)

/**
 * Ends some of an owner's sessions, few enough not to stall the server. KEYS: the prefix and the owner's index.
 * Answers how many ended, and how many are left.
 */
export const DESTROY_SOME = luaScript(
  `
local popped, ended = redis.call('ZPOPMIN', KEYS[2], 500), 0
for i = 1, #popped, 2 do ended = ended + redis.call('DEL', KEYS[1] .. 's1:' .. popped[i]) end
return { ended, redis.call('ZCARD', KEYS[2]) }`,
  { readsTime: false, hasUndeclaredKeys: true },
)
