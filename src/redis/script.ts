/** A Lua script. It may run after its caller has given up. */
export interface Script {
  readonly source: string
  /** Added to the error when an ACL denies the script, which names only the first command that it lacks. */
  readonly needs?: string
}

/** Redis has Lua 5.1. Dragonfly has 5.4, which moved `unpack`, and spells a float as `1.0`. */
const PORTABILITY = `local unpack = table.unpack or unpack
local function whole(number) return string.format('%d', math.floor(tonumber(number))) end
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

/** For Dragonfly, which needs it on the first line. To Redis it is a comment. */
const ALLOW_UNDECLARED = '--!df flags=allow-undeclared-keys\n'

interface Needs {
  /**
   * Gives it `now`, the server's time in milliseconds, and `time`, whose seconds and microseconds add up to the
   * same. KEYS[1] must have a hash tag. The default is true.
   */
  readonly readsTime?: boolean
  /**
   * It touches keys that only stored data can name. Declare two keys or more, of which one never exists: a
   * Cluster then holds the script back while their slot is half moved.
   */
  readonly hasUndeclaredKeys?: boolean
}

/** A script that starts with what all of ours share: `unpack`, and `whole(number)`, which spells one for a command. */
export function luaScript(body: string, { readsTime = true, hasUndeclaredKeys }: Needs = {}): Script {
  const parts = [hasUndeclaredKeys && ALLOW_UNDECLARED, PORTABILITY, readsTime && READ_TIME]
  return { source: parts.filter(Boolean).join('') + body }
}
