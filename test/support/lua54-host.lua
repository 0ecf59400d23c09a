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
  if math.type(value) then return ':' .. math.floor(value) .. '\r\n' end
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

local KEYLESS = { TIME = true, SCAN = true, PUBLISH = true }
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

local function literal(value)
  if type(value) ~= 'table' then return string.format('%q', value) end
  local fields = {}
  for name, item in pairs(value) do fields[#fields + 1] = '[' .. literal(name) .. ']=' .. literal(item) end
  return '{' .. table.concat(fields, ',') .. '}'
end

-- It keeps all that MessagePack does, but as Lua's own literals.
cmsgpack = {
  pack = function(...)
    local values = table.pack(...)
    for i = 1, values.n do values[i] = literal(values[i]) end
    return table.concat(values, ',')
  end,
  unpack = function(text) return assert(load('return ' .. text, 'packed', 't', {}))() end,
}

-- Only flat lists. Every number comes back as a float, which is the harder case for a script.
cjson = {}
function cjson.decode(json)
  local list, at = {}, 2
  while at < #json do
    local word = json:match('^[^,%]]*', at)
    if word:sub(1, 1) == '"' then
      local last = at + 1
      while json:sub(last, last) ~= '"' do last = last + (json:sub(last, last) == '\\' and 2 or 1) end
      word = json:sub(at, last)
    end
    local value = load('return ' .. word)()
    list[#list + 1], at = math.type(value) and value + 0.0 or value, at + #word + 1
  end
  return list
end

function redis.sha1hex(text)
  tell('call', 'EVAL', 'return redis.sha1hex(ARGV[1])', '0', text)
  return read()
end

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
