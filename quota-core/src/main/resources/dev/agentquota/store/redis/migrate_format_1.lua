-- One atomic step of RedisFormat1Migration.java, named by ARGV[1]. A step that has already run changes nothing.

-- Scripts of format 1 fail on this value: it is not a sorted set, and too short for a key state.
local FENCE = 'v2'

-- KEYS: the nodes of format 1, the format marker. Returns 2 if the migration is complete, 1 if old nodes are alive, and
-- otherwise fences them out. Their set expires a lease after the last heartbeat.
local function fenceOldNodes()
  if redis.call('EXISTS', KEYS[2]) == 1 then
    return 2
  elseif redis.call('TYPE', KEYS[1]).ok == 'zset' then
    return 1
  end
  redis.call('SET', KEYS[1], FENCE)
  return 0
end

-- KEYS: the old name, the new name.
local function renameKey()
  if redis.call('EXISTS', KEYS[1]) == 1 and redis.call('RENAMENX', KEYS[1], KEYS[2]) == 0 then
    redis.call('UNLINK', KEYS[1])
  end
  return 0
end

local SLIDING_WINDOW, FIXED_WINDOW, CONCURRENCY, CUMULATIVE, DAY = 1, 2, 4, 5, 86400e6

-- Converts the limiter states from `offset`. A budget's holds have no owner, so they are released.
local function convertStates(text, offset)
  local states = ''
  while offset <= #text do
    local spec, isActive, generationId, used, updatedAt, field1, field2, field3, packedLog, nextOffset =
        struct.unpack('<Hc0BddddddI4c0', text, offset)
    local _, unit, code, role, period = struct.unpack('<ssBBd', spec)
    local isBudget = role == 0 and code ~= CONCURRENCY and (math.abs(period) >= DAY or unit == 'usd')
    local log = packedLog ~= '' and cmsgpack.unpack(packedLog) or {}
    for i = 3, isBudget and #log or 0, 3 do
      used, log[i - 1], log[i] = math.max(0, used - log[i]), math.max(0, log[i - 1] - log[i]), 0
    end
    local keepsLog = code == SLIDING_WINDOW or code == CONCURRENCY
    packedLog = keepsLog and log[1] and cmsgpack.pack(log) or ''
    field3 = (code == FIXED_WINDOW or code == CUMULATIVE) and 0 or field3
    spec = spec:sub(1, -49) .. string.char(isBudget and 1 or 0) .. spec:sub(-48)
    states = states .. struct.pack('<Hc0BddddddI4c0', #spec, spec, isActive, generationId, used, updatedAt, field1,
        field2, field3, #packedLog, packedLog)
    offset = nextOffset
  end
  return states
end

local function packAmount(nanos)
  local rest = math.fmod(nanos, 1e9)
  rest = rest < 0 and rest + 1e9 or rest
  return struct.pack('<dd', math.floor((nanos - rest) / 1e9 + 0.5), rest)
end

-- Returns the converted account, and whether it has granted credit. Holds on credit are released too.
local function convertAccount(account, wasReset)
  local credits, markers, isPermanent = {}, {}, false
  for unit, credit in pairs(account.credits) do
    local isGranted, periodEnd = credit.born and true, wasReset and 0 or credit.ends
    local windows = credit.unspent
    credits[#credits + 1] = struct.pack('<Hc0B', #unit, unit, isGranted and 1 or 0)
        .. packAmount(isGranted and credit.balance or 0) .. packAmount(credit.balance) .. packAmount(0)
        .. packAmount(isGranted and 0 or -credit.balance)
        .. struct.pack('<dddddHdd', isGranted and 0 or periodEnd, windows[1], windows[2], windows[3], windows[4], 1,
            credit.period, periodEnd)
        .. packAmount(credit.drawn) .. packAmount(0)
    isPermanent = isPermanent or isGranted
  end
  for name, marker in pairs(wasReset and {} or account.marks) do
    markers[#markers + 1] = struct.pack('<Hc0dd', #name, name, marker.level, marker.ends)
  end
  return struct.pack('<HH', #credits, #markers) .. table.concat(credits) .. table.concat(markers), isPermanent
end

-- KEYS: the old key state, its old account, the new key state. ARGV[2] is the key state's name with unescaped braces,
-- as the first build wrote it, or empty for a total, which is replaced by the fence.
local function convertKeyState()
  local oldKey, text, accountText = KEYS[1], redis.call('GET', KEYS[1]), redis.call('GET', KEYS[2])
  if not text and ARGV[2] ~= '' then
    -- That name cannot be in KEYS, because servers that hash the last braces would reject it. They have no such key
    -- state.
    local unescapedText = redis.pcall('GET', ARGV[2])
    if type(unescapedText) == 'string' then
      oldKey, text = ARGV[2], unescapedText
    end
  end
  text = text ~= FENCE and text
  if text or accountText then
    local account = accountText and cmsgpack.unpack(accountText)
    local expiresAt, epoch, extra, tier, states = 0, account and account.epoch, '', nil, ''
    if text then
      local offset, oldExtra
      expiresAt, epoch, extra, offset = struct.unpack('<ddI4c0', text)
      if extra ~= '' then
        oldExtra, tier = cmsgpack.unpack(extra)
      end
      extra = oldExtra and cmsgpack.pack({waiters = {}, priorityGrantCount = 0, epochRetainUntil = oldExtra.keep}) or ''
      states = convertStates(text, offset)
    end
    local newAccount, isPermanent = '', false
    if account then
      newAccount, isPermanent = convertAccount(account, epoch ~= 0 and account.epoch ~= epoch)
    end
    tier = tier or ''
    local keyState = struct.pack('<ddHc0I4c0I4c0', expiresAt, epoch, #tier, tier, #extra, extra, #newAccount, newAccount)
    local ttl = math.max(redis.call('PTTL', oldKey), redis.call('PTTL', KEYS[2]))
    if redis.call('SET', KEYS[3], keyState .. states, 'NX') and not isPermanent and ttl >= 0 then
      redis.call('PEXPIRE', KEYS[3], formatInteger(ttl))
    end
    redis.call('DEL', oldKey, KEYS[2])
  end
  if ARGV[2] == '' then
    redis.call('SET', KEYS[1], FENCE)
  end
  return 0
end

return (ARGV[1] == 'fence' and fenceOldNodes or ARGV[1] == 'rename' and renameKey or convertKeyState)()
