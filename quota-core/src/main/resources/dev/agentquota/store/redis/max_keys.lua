-- Counts the live keys of each tier, for max-keys.

-- By index key. Each count is an upper bound, and is recomputed exactly before a denial.
local liveKeyCounts = {}

local function countLiveKeys(indexKey)
  local expiredCount = redisCall('ZCOUNT', indexKey, '-inf', formatInteger(now))
  local liveCount = redisCall('ZCARD', indexKey) - expiredCount
  if expiredCount > 0 then
    redisCall('ZREMRANGEBYRANK', indexKey, 0, min(expiredCount, 1000) - 1)
  end
  return liveCount
end

local function hasKeyCapacity(template)
  local indexKey = template.indexKey
  liveKeyCounts[indexKey] = liveKeyCounts[indexKey] or countLiveKeys(indexKey) + #dirtyKeyStates
  if liveKeyCounts[indexKey] >= template.maxKeys then
    saveDirtyKeyStates()
    liveKeyCounts[indexKey] = countLiveKeys(indexKey)
  end
  return liveKeyCounts[indexKey] < template.maxKeys
end

-- Returns whether max-keys admits a key that is not live, and counts that key.
local function tryAdmitKey(keyState, template)
  local hasCapacity = hasKeyCapacity(template)
  liveKeyCounts[template.indexKey] = liveKeyCounts[template.indexKey] + 1
  return hasCapacity or keyState.expiresAt > now or keyState.account and creditAccounts.hasBalance(keyState)
end
