-- Orders the waiters of different nodes. Defined lazily, because most batches encounter no waiter.
--
-- When a node's waiting claim is denied, the node registers a waiter on the blocking key state, which represents its
-- whole local queue for that key state. The waiters for one kind of limit are ordered by rank, then virtual finish
-- time, then age. A claim is granted only if it leaves capacity for the calls ahead of it. Whenever a key state is
-- saved, the waiters that now fit are woken, and the next one is sent its wake time. So freed capacity costs one script
-- call on one node, however many wait. A waiter that does not retry shortly after its wake time is dropped.
-- docs/contributing/redis-layout.md lists a waiter's fields.

function defineWaitQueue()
  local WAKE_GRACE_MICROS, REGISTRATION_TTL_MICROS, AGE_TOLERANCE_MICROS = 250000, 3e6, 50000
  local BORROWER_RANK_OFFSET, PROMOTED_LEVEL = 5, -1
  local GRANTS_PER_PROMOTION, MAX_PROMOTION_DEBT = 9, 90

  local fairShares = defineFairShares()
  waitQueue = {}

  -- Errors are ignored: without the PUBLISH permission, waiters fall back to polling.
  local function notifyNode(targetNodeId, message, keyState)
    redis.pcall('PUBLISH', channel .. ':' .. formatInteger(targetNodeId), message .. keyState.key)
  end

  local function wakeWaiter(keyState, waiter, delay)
    waiter.wakeAt = now + delay
    local wakeAt = delay > 0 and waiter.wakeAt or 0
    notifyNode(waiter.node, 'turn\n' .. formatInteger(waiter.batch) .. '\n' .. formatInteger(wakeAt) .. '\n', keyState)
  end

  local function isLive(waiter)
    return waiter.expires > now and not (waiter.wakeAt and waiter.wakeAt + WAKE_GRACE_MICROS <= now)
  end

  local function retainWaiters(keyState, predicate)
    local retained = {}
    for _, waiter in ipairs(keyState.extra.waiters) do
      retained[#retained + 1] = isLive(waiter) and predicate(waiter) and waiter or nil
    end
    keyState.extra.waiters = retained
  end

  -- Returns the live waiters for one `kind` of limit, in scheduling order. `newWaiter` replaces this node's waiter.
  local function buildQueue(keyState, kind, newWaiter)
    local queue, levels, minRank, onlyKey = {newWaiter}, {}, FOREVER, nil
    for _, waiter in ipairs(keyState.extra.waiters) do
      if waiter.kind == kind and isLive(waiter) and not (newWaiter and waiter.node == nodeId) then
        queue[#queue + 1] = waiter
      end
    end
    local hasOneKey = true
    for _, waiter in ipairs(queue) do
      minRank = min(minRank, waiter.rank)
      if waiter.onlyKey ~= nil then
        hasOneKey, onlyKey =
            hasOneKey and waiter.onlyKey and (onlyKey or waiter.onlyKey) == waiter.onlyKey, waiter.onlyKey
      end
    end
    -- Aging applies after nine consecutive grants by urgency, but never promotes a waiter over critical calls.
    for _, waiter in ipairs(queue) do
      local isAging = keyState.extra.priorityGrantCount >= GRANTS_PER_PROMOTION
      local agedRank = waiter.rank - (isAging and floor((now - waiter.since) / keyState.template.agingInterval) or 0)
      levels[waiter] = minRank > 0 and waiter.rank > minRank and agedRank <= minRank and PROMOTED_LEVEL or waiter.rank
    end
    table.sort(queue, function(a, b)
      if levels[a] ~= levels[b] then
        return levels[a] < levels[b]
      elseif not hasOneKey and levels[a] ~= PROMOTED_LEVEL and a.finishTime ~= b.finishTime then
        return a.finishTime < b.finishTime
      end
      return a.since < b.since or a.since == b.since and a.node < b.node
    end)
    queue.levels, queue.isOrderedByAge, queue.minRank = levels, hasOneKey, minRank
    return queue
  end

  -- Returns how many of the calls that `ahead` represents precede `waiter`.
  local function countCallsAhead(queue, ahead, waiter)
    if queue.levels[ahead] == PROMOTED_LEVEL then
      return 1
    elseif ahead.rank ~= waiter.rank then
      return ahead.callCount
    elseif queue.isOrderedByAge then
      return waiter.since - ahead.since > AGE_TOLERANCE_MICROS and ahead.callCount or 1
    end
    return min(ahead.callCount,
        max(1, ceil((waiter.finishTime - ahead.finishTime) / ahead.weightedCost)))
  end

  -- Returns the highest usage at which the waiter at `queueIndex` may be granted.
  local function computeMaxUsed(queue, queueIndex, used)
    local waiter, reservedAhead, minCapacity = queue[queueIndex], 0, FOREVER
    for i = 1, queueIndex - 1 do
      local ahead = queue[i]
      -- A promoted call that does not fit must not block more urgent calls from the capacity reserved for them.
      local capacity = ahead.maxUsed + ahead.scaledCost
      if not (ahead.rank > waiter.rank and used > ahead.maxUsed
          and capacity < waiter.maxUsed + waiter.scaledCost) then
        reservedAhead = reservedAhead + ahead.scaledCost * countCallsAhead(queue, ahead, waiter)
        minCapacity = min(minCapacity, capacity)
      end
    end
    return min(waiter.maxUsed, minCapacity - reservedAhead - waiter.scaledCost)
  end

  local function findQueueIndex(queue, waiter)
    for queueIndex, other in ipairs(queue) do
      if other == waiter then
        return queueIndex
      end
    end
  end

  -- Reads the extra fields of a claim that is queued on its node.
  function waitQueue.readQueueState(claim)
    local count
    claim.keyRegistrationTtl, claim.backlog, count = readValues(3)
    for i = 1, count do
      local share = fairShares.read()
      claim.shares[i], claim.shares[share.total] = share, share
    end
  end

  function waitQueue.loadShares(claim)
    for _, share in ipairs(claim.shares) do
      fairShares.load(share, claim.urgency)
    end
  end

  -- Borrowers rank after every call that is within its own share, unless they are critical.
  local function computeRank(claim, keyState, isBorrowing)
    local urgency = claim.shares[keyState] and claim.shares[keyState].urgency or claim.urgency
    return isBorrowing and urgency > 0 and urgency + BORROWER_RANK_OFFSET or urgency
  end

  -- Creates the waiter for one `entry` of a claim's template. A claim without a fair share gets the maximum virtual
  -- finish time.
  function waitQueue.createWaiter(claim, keyState, isBorrowing, entry, maxUsed)
    local share, isKey = claim.shares[keyState], keyState ~= keyState.template.total
    local waiter = {
      node = nodeId, batch = sequence, kind = entry.limit.kind, rank = computeRank(claim, keyState, isBorrowing),
      since = claim.waitingSince, expires = now + (isKey and claim.keyRegistrationTtl or REGISTRATION_TTL_MICROS),
      id = claim.waiterId, maxUsed = maxUsed, scaledCost = entry.scaledCost,
      finishTime = FOREVER, weightedCost = 1, callCount = claim.backlog,
      wakesOnRelease = (entry.loanIndex or entry.budgetType == CREDIT_BUDGET) and true or nil,
    }
    if share then
      waiter.finishTime, waiter.weightedCost = share.virtualFinishTime, share.estimate
      waiter.callCount, waiter.onlyKey = share.backlog, share.isOnlyKey and share.key
    end
    return waiter
  end

  -- Returns a denial if other nodes' waiters need the capacity that `waiter` would use in `state`.
  --
  -- Nodes do not report when a waiter leaves. So before a stored waiter denies a call that cannot wait, its node is
  -- woken, and the call retries until a waiter ahead of it has been seen again or the woken waiter has been dropped.
  function waitQueue.yieldToWaiters(claim, keyState, state, waiter)
    if claim.isLastAttempt then
      retainWaiters(keyState, function(other) return not other.isProbed end)
    end
    local queue = buildQueue(keyState, waiter.kind, waiter)
    local queueIndex = findQueueIndex(queue, waiter)
    if state.used <= computeMaxUsed(queue, queueIndex, state.used) then
      return nil
    end
    local head, lastSeen, isConfirmed = queue[1], now, claim.waiterId or claim.mayWait or claim.isLastAttempt
    for i = 1, #queue do
      lastSeen = max(lastSeen, queue[i].lastSeen or 0)
      isConfirmed = isConfirmed
          or i < queueIndex and claim.contendedAt and queue[i].id and queue[i].lastSeen > claim.contendedAt
    end
    if not isConfirmed and not head.isProbed then
      head.isProbed = true
      wakeWaiter(keyState, head, 0)
    end
    return {
      wakeAfter = FOREVER, minWait = 0,
      retryAfter = state.limit.code == CONCURRENCY and 0 or max(1000, computeWait(state, head.maxUsed)),
      contendedAt = not isConfirmed and (claim.contendedAt or lastSeen),
    }
  end

  -- Removes and returns this node's waiter for `claim`, and removes the waiters that the claim supersedes. The node's
  -- other waiters will be notified again, because it ignores messages that predate its latest batch.
  local function removeOwnWaiter(claim, keyState, kind)
    local ownWaiter
    retainWaiters(keyState, function(waiter)
      if waiter.node ~= nodeId then
        return true
      elseif waiter.id == claim.waiterId or not waiter.id then
        ownWaiter = waiter
        return false
      end
      local isOutdated = kind and (waiter.kind == kind or waiter.wakeAt and waiter.wakeAt <= now)
      waiter.batch, waiter.wakeAt = sequence, nil
      return not isOutdated
    end)
    return ownWaiter
  end

  -- Removes a denied claim's waiter from a key state that is not the blocking one.
  function waitQueue.removeWaiter(claim, keyState)
    keyState.isCapacityFreed = removeOwnWaiter(claim, keyState) or keyState.isCapacityFreed
  end

  -- Registers a denied claim's waiter on the blocking key state, and returns the delay after which it retries unless
  -- woken.
  function waitQueue.registerWaiter(claim, keyState, state, waiter, wakeAfter)
    waiter.lastSeen = now
    for _, other in ipairs(getOrCreateExtra(keyState).waiters) do
      waiter.lastSeen = max(waiter.lastSeen, other.lastSeen + 1)
    end
    local shouldRegister = claim.mayWait and waiter.maxUsed >= 0
    removeOwnWaiter(claim, keyState, shouldRegister and waiter.kind)
    if not shouldRegister then
      return wakeAfter
    end
    table.insert(keyState.extra.waiters, waiter)
    local queue = buildQueue(keyState, waiter.kind)
    if queue[1] == waiter then
      waiter.wakeAt = now + wakeAfter < waiter.expires and now + wakeAfter or nil
      return wakeAfter
    end
    -- Capacity from a loan or credit can become available without a notification, so such a waiter must poll.
    if not waiter.wakesOnRelease then
      return FOREVER
    end
    return state.used <= waiter.maxUsed and min(wakeAfter, 100000) or wakeAfter
  end

  -- Updates a key state's waiters and aging counter after `claim` is granted.
  function waitQueue.onGranted(claim, keyState, isBorrowing)
    local extra, share, rank = keyState.extra, claim.shares[keyState], computeRank(claim, keyState, isBorrowing)
    local ownWaiter = claim.waiterId and removeOwnWaiter(claim, keyState)
    local hasLessUrgent, hasMoreUrgent, hasOtherWaiters = false, false, false
    for _, waiter in ipairs(extra.waiters) do
      if waiter.node ~= nodeId and isLive(waiter) then
        hasLessUrgent, hasMoreUrgent, hasOtherWaiters =
            hasLessUrgent or waiter.rank > rank, hasMoreUrgent or waiter.rank < rank, true
      end
    end
    -- Nodes also promote their own waiters. A negative count is the debt from that, during which no one promotes.
    local grantCount = extra.priorityGrantCount
    if hasMoreUrgent then
      grantCount = min(grantCount, 0)
    elseif share and share.isPromoted and hasOtherWaiters then
      grantCount = max(min(grantCount, GRANTS_PER_PROMOTION) - GRANTS_PER_PROMOTION, -MAX_PROMOTION_DEBT)
    elseif hasLessUrgent or grantCount < 0 then
      grantCount = grantCount + 1
    end
    extra.priorityGrantCount = grantCount
    if ownWaiter and extra.slotOffers then
      table.remove(extra.slotOffers, 1)
    end
    keyState.isCapacityFreed = ownWaiter or keyState.isCapacityFreed
    local remainingCalls = (share and share.backlog or claim.backlog) - 1
    if ownWaiter and hasOtherWaiters and remainingCalls > 0 then
      -- Reserves the node's position for the round trip that its next call needs.
      ownWaiter.id, ownWaiter.callCount, ownWaiter.batch = false, remainingCalls, sequence
      ownWaiter.expires, ownWaiter.wakeAt, ownWaiter.isProbed = now + WAKE_GRACE_MICROS, nil, nil
      table.insert(extra.waiters, ownWaiter)
    end
  end

  -- Charges the claim's fair shares. A waiter that represents only the charged key gets that key's new usage as its
  -- virtual finish time.
  function waitQueue.chargeShares(claim)
    for _, share in ipairs(claim.shares) do
      local minFinishTime = FOREVER
      for _, waiter in ipairs(share.total.extra and share.total.extra.waiters or {}) do
        local isSameUrgency = waiter.rank % BORROWER_RANK_OFFSET == claim.urgency and isLive(waiter)
        if isSameUrgency and waiter.onlyKey == share.key then
          waiter.finishTime = share.usage + share.estimate
        elseif isSameUrgency then
          minFinishTime = min(minFinishTime, waiter.finishTime)
        end
      end
      fairShares.charge(share, minFinishTime)
    end
  end

  function waitQueue.deregisterNode(keyState, batchSequence)
    retainWaiters(keyState, function(waiter) return waiter.node ~= nodeId or waiter.batch > batchSequence end)
    keyState.isCapacityFreed = true
  end

  -- Returns whether a holder with this `rank` should yield its slot. One offer is accepted per call on another node
  -- that outranks the holder. An offer is removed when a waiter is granted.
  function waitQueue.offerSlot(keyState, template, rank, token)
    local requiredSlots, offers = 0, {}
    for _, waiter in ipairs(keyState.extra.waiters) do
      local outranksHolder = waiter.node ~= nodeId and waiter.rank < min(rank, BORROWER_RANK_OFFSET) and isLive(waiter)
      for i = 1, outranksHolder and template.ownLimitCount or 0 do
        local limit = template[i].limit
        requiredSlots =
            requiredSlots + (limit.code == CONCURRENCY and limit.kind == waiter.kind and waiter.callCount or 0)
      end
    end
    for _, offer in ipairs(keyState.extra.slotOffers or {}) do
      offers[#offers + 1] = offer.holder ~= token and offer.ends > now and offer or nil
    end
    local isAccepted = #offers < requiredSlots
    offers[#offers + 1] = isAccepted and {holder = token, ends = now + REGISTRATION_TTL_MICROS} or nil
    keyState.extra.slotOffers = offers
    return isAccepted
  end

  -- Sends the rank of the most urgent waiter to the nodes that hold slots: every second, or immediately if it became
  -- more urgent.
  local function requestPreemption(keyState, state, queue)
    local extra = keyState.extra
    if queue.minRank < BORROWER_RANK_OFFSET
        and (not extra.requestedAt or now >= extra.requestedAt + 1e6 or queue.minRank < extra.requestedRank) then
      for i = 1, #state.log, 3 do
        if state.log[i] ~= queue[1].node or queue[2] then
          extra.requestedRank, extra.requestedAt = queue.minRank, now
          notifyNode(state.log[i], 'wanted\n' .. formatInteger(queue.minRank) .. '\n', keyState)
        end
      end
    end
  end

  local function wakeEligibleWaiters(keyState, kind)
    local queue = buildQueue(keyState, kind)
    local state = findSameKind({kind = kind}, getScopeStates(keyState, kind:match('^%Z*')))
    for queueIndex, waiter in ipairs(queue) do
      local wait = state and computeWait(state, computeMaxUsed(queue, queueIndex, state.used)) or 0
      if now + wait < waiter.expires and (not waiter.wakeAt or now + wait < waiter.wakeAt - 1000) then
        wakeWaiter(keyState, waiter, wait)
      end
      if wait > 1 then
        break
      end
    end
    if state and state.limit.code == CONCURRENCY then
      requestPreemption(keyState, state, queue)
    end
  end

  -- Drops a key state's expired waiters and wakes the eligible ones. Returns the latest expiry of the remaining
  -- waiters.
  function waitQueue.save(keyState)
    local visitedKinds, latestExpiry = {}, 0
    retainWaiters(keyState, isLive)
    for _, waiter in ipairs(keyState.extra.waiters) do
      latestExpiry = max(latestExpiry, waiter.expires)
      if keyState.isCapacityFreed and waiter.wakesOnRelease and waiter.node ~= nodeId then
        wakeWaiter(keyState, waiter, 0)
      end
      if not visitedKinds[waiter.kind] then
        visitedKinds[waiter.kind] = true
        wakeEligibleWaiters(keyState, waiter.kind)
      end
    end
    return latestExpiry
  end

  return waitQueue
end
