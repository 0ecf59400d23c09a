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

/** Sets `count` to `stored` plus `by`, if that is exact in a double. */
const ADD = `
  local isWhole = stored == '0' or string.find(stored, '^%-?[1-9]%d*$')
  local count = isWhole and math.abs(tonumber(stored)) < 2 ^ 53 and stored + by
  if not count or math.abs(count) >= 2 ^ 53 then return '${NOT_A_COUNTER}' end
  count = whole(count)`

const INCREMENT = `
local function step(key, by, kind, ms)
  local stored = redis.call('GET', key) or '0'
  ${ADD}
  if kind and redis.call('PTTL', key) < 0 then redis.call('SET', key, count, kind, ms)
  else redis.call('SET', key, count, 'KEEPTTL') end
  return count
end`

/** What each verb does to a key. */
export const ON_KEYS = {
  get: read(plain('get')),
  getex: read(plain('getex')),
  set: plain('set'),
  increment: action(INCREMENT),
  pexpire: plain('pexpire'),
  pexpireat: plain('pexpireat'),
  pttl: plain('pttl'),
  persist: plain('persist'),
  del: plain('del'),
}

export type Verb = keyof typeof ON_KEYS

/** Reading the field's TTL first finds out, before any write, whether the server has field TTLs. */
const onField = (body: string) => `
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
end`

const SLIDE_FIELD = onField(`local value = redis.call('HGET', key, field)
  if value then expire(key, field, ...) end
  return value`)

/** HSETEX came with Redis 8.0, and an ACL may lack it. Asking about that costs no command, and logs no denial. */
const SET_FIELD = `${onField(`local value, condition, kind, ms = ...
  if condition ~= 'NX' and condition ~= 'XX' then condition, kind, ms = nil, condition, kind end
  if condition == (ttl == -2 and 'XX' or 'NX') then return false end
  -- HSET clears the field's expiry.
  if kind == 'KEEPTTL' and ttl >= 0 then
    kind, ms = 'PXAT', whole(redis.call('HPEXPIRETIME', key, 'FIELDS', '1', field)[1])
  end
  redis.call('HSET', key, field, value)
  if ms then expire(key, field, kind, ms) end
  return 'OK'`)}

local isKnown, isGranted = pcall(redis.acl_check_cmd, 'HSETEX', KEYS[1], 'FIELDS', '1', '', '')
if isKnown and isGranted then
  -- Spelled out, since gathering the options in a table costs as much as a command.
  local function write(key, field, value, a, b, c)
    if a == 'NX' or a == 'XX' then a = 'F' .. a end
    if c then return redis.call('HSETEX', key, a, b, c, 'FIELDS', '1', field, value) end
    if b then return redis.call('HSETEX', key, a, b, 'FIELDS', '1', field, value) end
    if a then return redis.call('HSETEX', key, a, 'FIELDS', '1', field, value) end
    return redis.call('HSETEX', key, 'FIELDS', '1', field, value)
  end
  step = function(...) return write(...) == 1 and 'OK' end
end`

const INCREMENT_FIELD = onField(`local by, kind, ms = ...
  local stored = redis.call('HGET', key, field) or '0'
  ${ADD}
  redis.call('HINCRBY', key, field, by)
  if kind and ttl < 0 then expire(key, field, kind, ms) end
  return count`)

/** The same for a field, whose name comes before the arguments. The answers are alike too. */
export const ON_FIELDS: Record<Verb, Action> = {
  get: read(plain('hget')),
  getex: read(action(SLIDE_FIELD)),
  set: action(SET_FIELD),
  increment: action(INCREMENT_FIELD),
  pexpire: action(onField("return expire(key, field, 'PX', ...) > 0 and 1 or 0")),
  pexpireat: action(onField("return expire(key, field, 'PXAT', ...) > 0 and 1 or 0")),
  pttl: action(onField('return ttl')),
  persist: action(onField("return redis.call('HPERSIST', key, 'FIELDS', '1', field)[1]")),
  del: plain('hdel'),
}

export const ALL_FIELDS = read(plain('hgetall'))
