import { once } from '../receipts.js'

/** Answers that are refusals. They are given before anything is written. */
export const NOT_A_COUNTER = 'not a counter'
export const NO_FIELD_EXPIRY = 'no field expiry'

/** Sets `count` to `stored` plus `by`, if that is exact in a double. */
const ADD = `
local isWhole = stored == '0' or string.find(stored, '^%-?[1-9]%d*$')
local count = isWhole and math.abs(stored) < 2 ^ 53 and stored + by
if not count or math.abs(count) >= 2 ^ 53 then return '${NOT_A_COUNTER}' end
-- As text, since some clients round large integer replies.
count = string.format('%d', count)`

/** ARGV: a command, then its arguments after the key. Answers 1 if the command changed something. */
export const KEY_COMMAND = once(`
local reply = redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))
return (reply and reply ~= 0) and 1 or 0`)

export const KEY_INCREMENT = once(`
local by, kind, ms = ARGV[1], ARGV[2], ARGV[3]
local stored = redis.call('GET', KEYS[1]) or '0'
${ADD}
if kind and redis.call('PTTL', KEYS[1]) < 0 then redis.call('SET', KEYS[1], count, kind, ms)
else redis.call('SET', KEYS[1], count, 'KEEPTTL') end
return count`)

/** ARGV[1] is the field. Reading its TTL first finds out, before any write, whether the server has field TTLs. */
const onField = (body: string) => `
local key, field = KEYS[1], ARGV[1]
local ttl = redis.pcall('HPTTL', key, 'FIELDS', 1, field)
if ttl.err then
  if string.find(ttl.err, 'Unknown') then return { '${NO_FIELD_EXPIRY}' } end
  error(ttl)
end
ttl = ttl[1]

local function expire(kind, ms, condition)
  local command = kind == 'PX' and 'HPEXPIRE' or 'HPEXPIREAT'
  if condition then return redis.call(command, key, ms, condition, 'FIELDS', 1, field)[1] end
  return redis.call(command, key, ms, 'FIELDS', 1, field)[1]
end
${body}`

export const FIELD_TTL = { source: onField('return ttl') }

export const FIELD_SLIDE = {
  source: onField(`
local value = redis.call('HGET', key, field)
if value then expire('PX', ARGV[2]) end
return value`),
}

export const FIELD_SET = once(
  onField(`
local value, condition, kind, ms = unpack(ARGV, 2)
if condition == (ttl == -2 and 'XX' or 'NX') then return 0 end
-- HSET clears the field's expiry.
if kind == 'KEEPTTL' and ttl >= 0 then
  kind, ms = 'PXAT', string.format('%d', redis.call('HPEXPIRETIME', key, 'FIELDS', 1, field)[1])
end
redis.call('HSET', key, field, value)
if ms then expire(kind, ms) end
return 1`),
)

export const FIELD_INCREMENT = once(
  onField(`
local by, kind, ms = unpack(ARGV, 2)
local stored = redis.call('HGET', key, field) or '0'
${ADD}
redis.call('HINCRBY', key, field, by)
if kind and ttl < 0 then expire(kind, ms) end
return count`),
)

export const FIELD_EXPIRE = once(onField('return expire(unpack(ARGV, 2)) > 0 and 1 or 0'))

export const FIELD_PERSIST = once(onField("return redis.call('HPERSIST', key, 'FIELDS', 1, field)[1]"))

/** In a script, since clients give HGETALL's own reply different shapes. */
export const ALL_FIELDS = { source: "return redis.call('HGETALL', KEYS[1])" }
