-- Runs Redis scripts on Lua 5.4. It reads each as an EVAL's arguments, and speaks RESP to endpoints.ts.

local function read()
  local line = io.read('l')
  if not line then os.exit(0) end
  local kind, rest = line:sub(1, 1), line:sub(2, -2)
  if kind == '-' then return { err = rest } end
  local number = math.tointeger(tonumber(rest))
  if kind == ':' then return number end
  if number < 0 then return false end
  if kind == '$' then return io.read(number + 2):sub(1, -3) end
  local items = {}
  for i = 1, number do items[i] = read() end
  return items
end

local function encode(value)
  if not value then return '$-1\r\n' end
  if math.type(value) == 'integer' then return ':' .. value .. '\r\n' end
  if type(value) ~= 'table' then return '$' .. #tostring(value) .. '\r\n' .. value .. '\r\n' end
  if value.err then return '-' .. value.err .. '\r\n' end
  local parts = {}
  for i, item in ipairs(value) do parts[i] = encode(item) end
  return '*' .. #parts .. '\r\n' .. table.concat(parts)
end

local function tell(...)
  io.write(encode({ ... }))
  io.flush()
end

local KEYLESS = { TIME = true, SCAN = true }
local declared
redis = {}

function redis.pcall(name, ...)
  local words = { ... }
  for i, word in ipairs(words) do
    if math.type(word) == 'float' then error('a float was spelled into ' .. name) end
    words[i] = tostring(word)
  end
  if declared and not KEYLESS[name] and not declared[words[1]] then error('undeclared key in ' .. name) end
  tell('call', name, table.unpack(words))
  return read()
end

function redis.call(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end

struct = { pack = string.pack, unpack = string.unpack }
-- Only flat lists of numbers, and not in the real format.
cmsgpack = {
  pack = function(list) return table.concat(list, ',') end,
  unpack = function(text) return load('return {' .. text .. '}')() end,
}

while true do
  local words = read()
  local source, lastKey = words[1], 2 + tonumber(words[2])
  KEYS, ARGV = table.move(words, 3, lastKey, 1, {}), table.move(words, lastKey + 1, #words, 1, {})
  declared = not source:find('^%-%-!df flags=allow%-undeclared%-keys') and {}
  for _, key in ipairs(declared and KEYS or {}) do declared[key] = true end
  local isDone, reply = pcall(assert(load(source)))
  if not isDone and type(reply) == 'string' then
    io.stderr:write(reply, '\n')
    reply = { err = 'ERR the script failed' }
  end
  tell('done', encode(reply))
end
