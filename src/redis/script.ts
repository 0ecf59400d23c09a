/** A Lua script. It may run after its caller has given up. */
export interface Script {
  readonly source: string
}

/** Redis has Lua 5.1. Dragonfly has 5.4, which moved `unpack`, and spells a float as `1.0`. */
const PORTABILITY = `local unpack = unpack or table.unpack
local function whole(number) return string.format('%d', math.floor(tonumber(number))) end
`

/**
 * A full server refuses a script's first write only, and not if that cannot grow memory. This one never has
 * any effect. Unlike `#!lua flags=allow-oom`, it is plain Lua on every host.
 */
const ALLOW_OOM = `redis.pcall('PEXPIRE', KEYS[1], '0', 'GT')
`

/** Read once, since time may move within a script. Where TIME is forbidden, a key's expiry tells it. */
const READ_TIME = String.raw`local time = redis.pcall('TIME')
if time.err then
  local clock = KEYS[1] .. '\1clock'
  redis.call('SET', clock, '', 'PX', '1000')
  time = { 0, (redis.call('PEXPIRETIME', clock) - 1000) * 1000 }
  redis.call('DEL', clock)
end
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`

/**
 * A script that starts with what all of ours share: `unpack`, and `whole(number)`, which spells a number for a
 * command. With `readsTime` it has `now`, the server's time in milliseconds, and `time`, whose seconds and
 * microseconds add up to the same; KEYS[1] must then have a hash tag. With `allowOom` it may write on a full server.
 */
export function luaScript(body: string, { readsTime = true, allowOom = false } = {}): Script {
  return { source: PORTABILITY + (allowOom ? ALLOW_OOM : '') + (readsTime ? READ_TIME : '') + body }
}
