import { luaScript } from '../../redis/script.js'
import { LOGOUT_GROWTH_BYTES, MAX_AGE_PREFIX, NOBODY } from './records.js'

// A session is stored as "DEADLINE OWNER DATA", the deadline in 13 digits. An owner has an index in each
// partition, beside its sessions there, so every step is atomic on a Cluster too.
//
// A session that has an owner is live only while the owner's index lists it. So if Redis evicts an index,
// no session is left that `destroyAll` cannot find.

/** ARGV[1] is idleMs. Ids and owners are digests, of 43 characters. */
const RECORDS = `
local byte, sub, match = string.byte, string.sub, string.match
local function idIn(key) return sub(key, -43) end
local function deadlineIn(record) return sub(record, 1, 13) end

-- Gives the owner, and where the data starts. Only for nobody does a space (32) come so early.
local function ownerIn(record)
  if byte(record, 16) == 32 then return '${NOBODY}', 17 end
  return sub(record, 15, 57), 59
end

-- A batch's sessions have few idle windows between them, so each one's end is spelled once.
local windowEnds = {}
local function expiryOf(record, dataAt)
  local maxAge = match(record, '^${MAX_AGE_PREFIX}([1-9]%d*)[,}]', dataAt) or ARGV[1]
  local windowEnd = windowEnds[maxAge]
  if not windowEnd then
    windowEnd = whole(now + math.min(tonumber(ARGV[1]), tonumber(maxAge)))
    windowEnds[maxAge] = windowEnd
  end
  -- As text, which is much cheaper than taking the deadline out.
  return record < windowEnd and deadlineIn(record) or windowEnd
end`

/**
 * For a script that finds a session's index through its record. KEYS[1] is how the indexes' keys start. No key has
 * that name, so a Cluster refuses the script while the slot is half moved, when an index would seem to be missing.
 */
const FINDS_INDEXES = { hasUndeclaredKeys: true }

/** Answers with the records, unless `onLive` changes that. KEYS, after the first: the sessions. */
const slide = (onLive: string) =>
  luaScript(
    `${RECORDS}

local call, indexes = redis.call, KEYS[1]
local answers = call('MGET', unpack(KEYS, 2))
for i = 1, #answers do
  local record = answers[i]
  if record then
    local key, owner, dataAt = KEYS[i + 1], ownerIn(record)
    call('PEXPIREAT', key, expiryOf(record, dataAt))
    ${onLive}
    -- Adding a listed id changes nothing, and is the cheapest way to ask that the documented ACL grants. It
    -- keeps the index from eviction too. A full server allows it, since the script has written already.
    if owner ~= '${NOBODY}' and call('ZADD', indexes .. owner, 'NX', '0', idIn(key)) == 1 then
      call('ZREM', indexes .. owner, idIn(key))
      call('DEL', key)
      answers[i] = false
    end
  end
end
return answers`,
    FINDS_INDEXES,
  )

export const GET = slide('')
export const TOUCH = slide('answers[i] = 1')

/**
 * Calls `step` with each call's first two keys and its arguments, and gives its answers. ARGV: idleMs, absoluteMs, markMs,
 * then the calls'. A full server refuses to add data only until a script has written, so a step that must
 * work there deletes first.
 */
const writeEach = (keyCount: number, argumentCount: number, step: string, needs = FINDS_INDEXES) =>
  luaScript(
    `${RECORDS}
local absoluteMs, markMs = tonumber(ARGV[2]), ARGV[3]

-- Gives the record, and when it expires.
local function compose(deadline, owner, data)
  local record = deadline .. ' ' .. owner .. ' ' .. data
  return record, expiryOf(record, #record - #data + 1)
end

local function addToIndex(key, deadline, owner)
  if owner == '${NOBODY}' then return end
  local index = KEYS[1] .. owner
  redis.call('ZREMRANGEBYSCORE', index, '-inf', '(' .. whole(now))
  redis.call('ZADD', index, deadline, idIn(key))
  local lastDeadline = redis.call('ZRANGE', index, -1, -1, 'WITHSCORES')[2]
  redis.call('PEXPIREAT', index, whole(lastDeadline))
end

-- Says whether the session was live.
local function removeFromIndex(key, owner)
  return owner == '${NOBODY}' or redis.call('ZREM', KEYS[1] .. owner, idIn(key)) == 1
end

-- Stores and lists a session, unless the key is taken. Answers 1 or 0.
local function put(key, deadline, owner, data)
  local record, expiresAt = compose(deadline, owner, data)
  if not redis.call('SET', key, record, 'NX', 'PXAT', expiresAt) then return 0 end
  addToIndex(key, deadline, owner)
  return 1
end

-- Ends a session. If it was live, gives its deadline, owner and data.
local function take(key)
  local record = redis.call('GET', key)
  redis.call('DEL', key)
  if not record then return nil end
  local owner, dataAt = ownerIn(record)
  if removeFromIndex(key, owner) then return deadlineIn(record), owner, sub(record, dataAt) end
end
${step}

local answers = {}
for i = 0, math.floor((#KEYS - 1) / ${keyCount}) - 1 do
  local keyAt, at = 2 + i * ${keyCount}, 4 + i * ${argumentCount}
  answers[i + 1] = step(KEYS[keyAt], KEYS[keyAt + 1], unpack(ARGV, at, at + ${argumentCount - 1}))
end
return answers`,
    needs,
  )

/** Keys: the session, its mark and its owner's index. */
export const CREATE = writeEach(
  3,
  3,
  `
local function step(key, mark, data, owner, isForeign)
  if isForeign == 'true' and not redis.call('SET', mark, '', 'NX', 'PX', markMs) then return 0 end
  -- The key may still be taken, since the mark of a live session may have been evicted.
  return put(key, whole(now + absoluteMs), owner, data)
end`,
  { hasUndeclaredKeys: false },
)

/** The answer of `UPDATE` for a session that would grow on a full server. */
export const NO_ROOM = -1

/** Keys: the session, and the index of its new owner, whose name is empty if the owner stays. */
export const UPDATE = writeEach(
  2,
  2,
  `
local isFull = false
local function trySet(key, record, expiresAt)
  if isFull then return false end
  local reply = redis.pcall('SET', key, record, 'PXAT', expiresAt)
  if reply.err and not string.find(reply.err, 'OOM') then error(reply) end
  isFull = reply.err ~= nil
  return not isFull
end

-- It only reads, since a write would keep a full server from refusing the next.
local function isListed(key, deadline, owner)
  if owner == '${NOBODY}' then return true end
  for _, id in ipairs(redis.call('ZRANGE', KEYS[1] .. owner, deadline, deadline, 'BYSCORE')) do
    if id == idIn(key) then return true end
  end
end

local function step(key, _, data, owner)
  local old = redis.call('GET', key)
  if not old then return 0 end
  local deadline, oldOwner = deadlineIn(old), ownerIn(old)
  if not isListed(key, deadline, oldOwner) then
    redis.call('DEL', key)
    return 0
  end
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
local function step(key, newKey)
  local deadline, owner, data = take(key)
  return deadline and put(newKey, deadline, owner, data) or 0
end`,
)

/** Keys: the session and its mark. */
export const RESTART = writeEach(
  2,
  0,
  `
local function step(key, mark)
  local wasLive, owner, data = take(key)
  if not wasLive then return 0 end
  redis.call('SET', mark, '', 'PX', markMs)
  return put(key, whole(now + absoluteMs), owner, data)
end`,
)

/** Keys: the session and its mark. */
export const DESTROY = writeEach(
  2,
  1,
  `
local function step(key, mark, isForeign)
  local wasLive = take(key)
  if isForeign == 'true' then redis.call('SET', mark, '', 'PX', markMs) end
  return wasLive and 1 or 0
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
