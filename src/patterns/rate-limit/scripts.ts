import { luaScript } from '../../redis/script.js'
import type { RateLimitAlgorithm } from './rule.js'

/** The twins of the steps in memory.ts. Each returns remaining, retryAfterMs and resetMs. */
const STEPS: Record<RateLimitAlgorithm, string> = {
  fixed: `
local function step(key, state, cost, spends)
  local endsAt, used = now, 0
  if state then endsAt, used = struct.unpack('>dd', state) end
  local isOpen = endsAt > now
  if not isOpen then endsAt, used = now, 0 end
  if cost > 0 and used + cost > limit then return limit - used, endsAt - now, endsAt - now end
  if spends then
    used = used + cost
    if used <= 0 then endsAt, used = now, 0 elseif not isOpen then endsAt = now + perMs end
    save(key, struct.pack('>dd', endsAt, used), endsAt, isOpen)
  end
  return limit - used, 0, endsAt - now
end`,

  sliding: `
local sliceMs = tonumber(ARGV[3])

-- Groups are pairs in one flat list: when the group ends, then its count.
local function add(groups, count, endsAt)
  local n = #groups
  if n > 0 and math.floor(endsAt / sliceMs) <= math.floor(groups[n - 1] / sliceMs) then
    groups[n - 1], groups[n] = math.max(groups[n - 1], endsAt), groups[n] + count
  else
    groups[n + 1], groups[n + 2] = endsAt, count
  end
end

local function takeBack(groups, owed)
  for n = #groups, 2, -2 do
    local taken = math.min(owed, groups[n])
    owed, groups[n] = owed - taken, groups[n] - taken
    if groups[n] == 0 then groups[n - 1], groups[n] = nil, nil end
  end
end

local function step(key, state, cost, spends)
  local groups = state and cmsgpack.unpack(state) or {}
  while groups[1] and groups[1] <= now do
    table.remove(groups, 1)
    table.remove(groups, 1)
  end
  local used = 0
  for i = 2, #groups, 2 do used = used + groups[i] end

  local retryAfterMs, excess = 0, cost > 0 and used + cost - limit or 0
  for i = 2, #groups, 2 do
    if excess <= 0 then break end
    excess, retryAfterMs = excess - groups[i], groups[i - 1] - now
  end

  local changes = spends and retryAfterMs == 0
  if changes then
    if cost > 0 then add(groups, cost, now + perMs) else takeBack(groups, -cost) end
    used = math.max(0, used + cost)
  end
  local endsAt = groups[#groups - 1] or now
  if changes then save(key, cmsgpack.pack(groups), endsAt) end
  return limit - used, retryAfterMs, endsAt - now
end`,

  bucket: `
-- In Lua 5.4 a product of integers wraps around.
local perMs = perMs + 0.0

local function step(key, state, cost, spends)
  local since, debt = now, 0
  if state then since, debt = struct.unpack('>dd', state) end
  debt = math.max(0, debt - math.max(0.0, now - since) * limit)
  local excess = cost > 0 and debt - (limit - cost) * perMs or 0
  if spends and excess <= 0 then
    debt = math.max(0, debt + cost * perMs)
    save(key, struct.pack('>dd', now, debt), now + math.ceil(debt / limit))
  end
  local retryAfterMs = excess > 0 and math.ceil(excess / limit) or 0
  return limit - math.ceil(debt / perMs), retryAfterMs, math.ceil(debt / limit)
end`,
}

/** KEYS: a count per call. ARGV: limit, perMs, sliceMs, then the costs, unless all are 1. */
const overBatch = (step: string, spends: boolean) => `
local limit, perMs = tonumber(ARGV[1]), tonumber(ARGV[2])
local stored = redis.call('MGET', unpack(KEYS))
local saved = {} -- A key may come more than once.

local function save(key, state, endsAt, keepsExpiry)
  saved[key] = state
  if endsAt <= now then redis.call('DEL', key)
  elseif keepsExpiry then redis.call('SET', key, state, 'KEEPTTL')
  else redis.call('SET', key, state, 'PXAT', whole(endsAt)) end
end
${step}

local answers = {}
for i = 1, #KEYS do
  local key, cost = KEYS[i], ARGV[3 + i]
  cost = cost and tonumber(cost) or 1
  answers[3 * i - 2], answers[3 * i - 1], answers[3 * i] =
    step(key, saved[key] or stored[i], cost, ${spends})
end
return answers`

const scriptsOf = (step: string) => ({
  spend: luaScript(overBatch(step, true)),
  peek: luaScript(overBatch(step, false)),
})

export const SCRIPTS = {
  fixed: scriptsOf(STEPS.fixed),
  sliding: scriptsOf(STEPS.sliding),
  bucket: scriptsOf(STEPS.bucket),
}
