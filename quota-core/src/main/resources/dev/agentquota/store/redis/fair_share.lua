-- Each key's usage of a quota's total across all nodes: the store's half of FairQueue. An account is a sorted set of
-- keys scored by usage. Its empty member holds the virtual time, at which a key that was idle starts. Defined lazily.

local function defineFairShares()
  local MAX_IDLE_KEY_COUNT, TTL_MILLIS = 1024, 600000

  -- `chargedKeys` has the accounts and keys charged in this batch, whose usage the node could not know when it ordered
  -- the later claims.
  local fairShares, chargedKeys = {}, {}

  -- Reads a FairShare.
  function fairShares.read()
    local total, account, key, urgency, virtualFinishTime, virtualTime, estimate, correction, isReturning, isOnlyKey,
        backlog = readValues(11)
    return {
      total = keyStates[total], account = KEYS[account], key = key, urgency = urgency,
      virtualFinishTime = virtualFinishTime, virtualTime = virtualTime,
      estimate = estimate, correction = correction, isReturning = isReturning, isOnlyKey = isOnlyKey, backlog = backlog,
    }
  end

  -- The virtual finish time is capped at the key's usage, because the node's value may predate a loss of the account.
  function fairShares.load(share, urgency)
    local virtualTime, usage = unpack(redisCall('ZMSCORE', share.account, '', share.key))
    share.clusterVirtualTime, share.isNew, share.isPromoted =
        tonumber(virtualTime) or 0, not usage, share.urgency < urgency
    usage = (tonumber(usage) or share.clusterVirtualTime) + share.correction
    share.usage = share.isReturning and max(usage, share.clusterVirtualTime) or usage
    share.virtualTime = min(share.virtualTime, share.usage)
    if not share.isPromoted then
      local isExact = share.isOnlyKey or chargedKeys[share.account .. '\n' .. share.key]
      share.virtualFinishTime = isExact and share.usage or min(share.virtualFinishTime, share.usage)
    end
  end

  -- Charges a grant and writes its FairShare.ClusterUsage. The virtual time advances to this call's, but not beyond
  -- `minWaiterFinishTime`.
  function fairShares.charge(share, minWaiterFinishTime)
    local usage, virtualTime =
        share.usage + share.estimate, max(share.clusterVirtualTime, min(share.virtualTime, minWaiterFinishTime))
    if share.isNew then
      -- Otherwise a stream of new keys would stop the virtual time: no key would be evicted, and existing keys would
      -- starve.
      virtualTime = max(virtualTime, share.clusterVirtualTime + share.estimate / (share.backlog + 1))
    end
    redisCall('ZADD', share.account, string.format('%.17g', usage), share.key, string.format('%.17g', virtualTime), '')
    redisCall('PEXPIRE', share.account, TTL_MILLIS)
    if share.isNew and redisCall('ZCARD', share.account) > MAX_IDLE_KEY_COUNT then
      redisCall('ZREMRANGEBYSCORE', share.account, '-inf', string.format('(%.17g', virtualTime))
    end
    chargedKeys[share.account .. '\n' .. share.key] = true
    writeNumber(usage)
    writeNumber(virtualTime)
    writeNumber(share.total.extra and share.total.extra.priorityGrantCount or 0)
  end

  return fairShares
end
