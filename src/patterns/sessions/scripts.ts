import { READ_SERVER_TIME } from '../batched-script.js'
import { once } from '../receipts.js'
import { NOBODY } from './records.js'

// A session is stored as "DEADLINE OWNER DATA", the deadline in 13 digits. An owner has an index in each
// partition, beside its sessions there, so every step is atomic on a Cluster too.

/** KEYS: the sessions. ARGV: idleMs. */
const slide = (answer: string) => ({
  source: `${READ_SERVER_TIME}
local idleEnd = now + ARGV[1]
local records = redis.call('MGET', unpack(KEYS))
for i, record in ipairs(records) do
  if record then
    local deadline = string.sub(record, 1, 13)
    if tonumber(deadline) < idleEnd then redis.call('PEXPIREAT', KEYS[i], deadline)
    else redis.call('PEXPIRE', KEYS[i], ARGV[1]) end
    records[i] = ${answer}
  end
end
return records`,
})

export const GET = slide('record')
export const TOUCH = slide('1')

/** KEYS[1] is the partition's prefix, for the keys that only the stored data can name. */
const write = (body: string) =>
  once(`${READ_SERVER_TIME}
local idleMs, absoluteMs, markMs = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
local function sessionKey(id) return KEYS[1] .. 's1:' .. id end
local function markKey(id) return KEYS[1] .. 'u1:' .. id end
local function indexKey(owner) return KEYS[1] .. 'o1:' .. owner end
local function whole(number) return string.format('%d', number) end

local function load(id)
  local record = redis.call('GET', sessionKey(id))
  if not record then return nil end
  local _, headerEnd, deadline, owner = string.find(record, '^(%d+) (%S+) ')
  return { deadline = deadline, owner = owner, data = string.sub(record, headerEnd + 1) }
end

local function save(id, session)
  local expiresAt = whole(math.min(now + idleMs, tonumber(session.deadline)))
  local record = session.deadline .. ' ' .. session.owner .. ' ' .. session.data
  redis.call('SET', sessionKey(id), record, 'PXAT', expiresAt)
end

local function addToIndex(id, session)
  if session.owner == '${NOBODY}' then return end
  local index = indexKey(session.owner)
  redis.call('ZREMRANGEBYSCORE', index, '-inf', '(' .. whole(now))
  redis.call('ZADD', index, session.deadline, id)
  local lastDeadline = redis.call('ZRANGE', index, -1, -1, 'WITHSCORES')[2]
  redis.call('PEXPIREAT', index, whole(lastDeadline))
end

local function removeFromIndex(id, session)
  if session.owner ~= '${NOBODY}' then redis.call('ZREM', indexKey(session.owner), id) end
end
${body}`)

/** Calls `step` with each call's `width` arguments, and answers 1 or 0 for each. */
const writeEach = (width: number, step: string) =>
  write(`${step}

local answers = {}
for first = 4, #ARGV, ${width} do
  answers[#answers + 1] = step(unpack(ARGV, first, first + ${width - 1})) and 1 or 0
end
return answers`)

export const CREATE = writeEach(
  4,
  `
local function step(id, owner, data, isForeign)
  if isForeign == 'true' and not redis.call('SET', markKey(id), '', 'NX', 'PX', markMs) then return false end
  local session = { deadline = whole(now + absoluteMs), owner = owner, data = data }
  save(id, session)
  addToIndex(id, session)
  return true
end`,
)

export const UPDATE = writeEach(
  3,
  `
local function step(id, owner, data)
  local old = load(id)
  if not old then return false end
  local session = { deadline = old.deadline, owner = owner == '' and old.owner or owner, data = data }
  save(id, session)
  if session.owner ~= old.owner then
    removeFromIndex(id, old)
    addToIndex(id, session)
  end
  return true
end`,
)

export const ROTATE = writeEach(
  2,
  `
local function step(id, newId)
  local session = load(id)
  if not session then return false end
  save(newId, session)
  addToIndex(newId, session)
  redis.call('DEL', sessionKey(id))
  removeFromIndex(id, session)
  return true
end`,
)

export const DESTROY = writeEach(
  2,
  `
local function step(id, isForeign)
  local session = load(id)
  -- Deleting comes first: a server that is out of memory then lets the rest of the script run.
  redis.call('DEL', sessionKey(id))
  if session then removeFromIndex(id, session) end
  if isForeign == 'true' then redis.call('SET', markKey(id), '', 'PX', markMs) end
  return session
end`,
)

/** Ends some of an owner's sessions, few enough not to stall the server. Answers how many, and what is left. */
export const DESTROY_SOME = write(`
local index = indexKey(ARGV[4])
local popped, ended = redis.call('ZPOPMIN', index, 500), 0
for i = 1, #popped, 2 do ended = ended + redis.call('DEL', sessionKey(popped[i])) end
return { ended, redis.call('ZCARD', index) }`)
