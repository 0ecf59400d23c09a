import { luaScript, type Script } from '../../redis/script.js'

/** Answers that are refusals. They are given before anything is written. */
export const NOT_A_COUNTER = 'not a counter'
export const NO_FIELD_EXPIRY = 'no field expiry'
export const WRONG_TYPE = 'wrong type'

/** Something that is done to one key. */
export interface Action {
  /** Does it to each of its keys. ARGV, for each key: how many arguments it has, and then those. */
  readonly script: Script
  /** The plain command that does the same, if there is one. */
  readonly command: string | undefined
  /** Whether it answers with values, which may be large. */
  readonly isRead?: true
}

/** `step` is Lua that defines `step(key, ...)`. Any failure in it but a wrong type would befall every key alike. */
function action(step: string, command?: string): Action {
  const source = `${step}

local answers, at = {}, 1
for i, key in ipairs(KEYS) do
  local last = at + tonumber(ARGV[at])
  local isDone, answer = pcall(step, key, unpack(ARGV, at + 1, last))
  if not isDone then
    local message = type(answer) == 'table' and answer.err or answer
    if not string.find(message, 'WRONGTYPE') then error({ err = message }) end
    answer = { '${WRONG_TYPE}' }
  end
  answers[i], at = answer, last + 1
end
return answers`
  return { script: luaScript(source, { readsTime: false }), command }
}

const plain = (command: string) =>
  action(`local function step(...) return redis.call('${command}', ...) end`, command)

const read = (base: Action): Action => ({ ...base, isRead: true })

export const GET = read(plain('get'))
export const GETEX = read(plain('getex'))
export const PTTL = plain('pttl')
export const HGET = read(plain('hget'))
export const SET = plain('set')
export const PEXPIRE = plain('pexpire')
export const PEXPIREAT = plain('pexpireat')
export const PERSIST = plain('persist')
export const DEL = plain('del')
export const HDEL = plain('hdel')
export const ALL_FIELDS = read(plain('hgetall'))

/** Sets `count` to `stored` plus `by`, if that is exact in a double. */
const ADD = `
  local isWhole = stored == '0' or string.find(stored, '^%-?[1-9]%d*$')
  local count = isWhole and math.abs(tonumber(stored)) < 2 ^ 53 and stored + by
  if not count or math.abs(count) >= 2 ^ 53 then return '${NOT_A_COUNTER}' end
  count = whole(count)`

export const INCREMENT = action(
  `
local function step(key, by, kind, ms)
  local stored = redis.call('GET', key) or '0'
  ${ADD}
  if kind and redis.call('PTTL', key) < 0 then redis.call('SET', key, count, kind, ms)
  else redis.call('SET', key, count, 'KEEPTTL') end
  return count
end`,
)

/** Reading the field's TTL first finds out, before any write, whether the server has field TTLs. */
const onField = (body: string) =>
  action(
    `
local function expire(key, field, kind, ms, condition)
  local command = kind == 'PX' and 'HPEXPIRE' or 'HPEXPIREAT'
  if condition then return redis.call(command, key, ms, condition, 'FIELDS', '1', field)[1] end
  return redis.call(command, key, ms, 'FIELDS', '1', field)[1]
end

local function step(key, field, ...)
  local ttl = redis.pcall('HPTTL', key, 'FIELDS', '1', field)
  if ttl.err then
    if string.find(ttl.err, 'Unknown') then return { '${NO_FIELD_EXPIRY}' } end
    error(ttl)
  end
  ttl = ttl[1]
  ${body}
end`,
  )

export const FIELD_TTL = onField('return ttl')

export const FIELD_SLIDE = read(
  onField(
    `local value = redis.call('HGET', key, field)
  if value then expire(key, field, 'PX', ...) end
  return value`,
  ),
)

export const FIELD_SET = onField(
  `local value, condition, kind, ms = ...
  if condition == (ttl == -2 and 'XX' or 'NX') then return 0 end
  -- HSET clears the field's expiry.
  if kind == 'KEEPTTL' and ttl >= 0 then
    kind, ms = 'PXAT', whole(redis.call('HPEXPIRETIME', key, 'FIELDS', '1', field)[1])
  end
  redis.call('HSET', key, field, value)
  if ms then expire(key, field, kind, ms) end
  return 1`,
)

export const FIELD_INCREMENT = onField(
  `local by, kind, ms = ...
  local stored = redis.call('HGET', key, field) or '0'
  ${ADD}
  redis.call('HINCRBY', key, field, by)
  if kind and ttl < 0 then expire(key, field, kind, ms) end
  return count`,
)

export const FIELD_EXPIRE = onField('return expire(key, field, ...) > 0 and 1 or 0')

export const FIELD_PERSIST = onField("return redis.call('HPERSIST', key, 'FIELDS', '1', field)[1]")
