import type { Redis } from 'ioredis'

const KEYS_PER_CALL = 100_000

/** Four styles of name, with TTLs spread over a day. Written inside Redis, since a client would take minutes. */
const FILL = `
for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do
  local hash = redis.sha1hex(i)
  local word = hash:sub(1, 12):gsub('%d', function(digit) return string.char(105 + digit) end)
  local names = { 'user:' .. i .. ':cart', 'page:/products/' .. i, 'search:' .. hash, word .. ':feed' }
  redis.call('SET', names[i % 4 + 1], 'x', 'PX', math.random(3600000, 86400000))
end`

/** Adds the keys numbered from `from` up to `to`. */
export async function fill(redis: Redis, from: number, to: number): Promise<void> {
  for (let first = from; first < to; first += KEYS_PER_CALL) {
    await redis.eval(FILL, 0, first, Math.min(first + KEYS_PER_CALL, to) - 1)
  }
}
