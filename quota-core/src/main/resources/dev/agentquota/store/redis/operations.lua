-- The end of the last stage. Each single-item operation writes that item's usage to the reply.

local function changeUsage(keyState, template, isAddition)
  local states = getAlignedStates(keyState, template)
  for i = 1, #template do
    local state, amount = advanceState(states[i]), readValues(1)
    if not isAddition then
      raiseUsage(state, amount)
    elseif amount > 0 then
      local scaledAmount = toScaledAmount(state.limit, amount)
      scaledAmount = template[i].budgetType == CREDIT_BUDGET and keyState.account
          and creditAccounts.charge(keyState, template, state, scaledAmount, false) or scaledAmount
      if scaledAmount > 0 then
        state.limit.algorithm.charge(state, scaledAmount)
      end
    end
  end
end

local function resetItem(keyState, template)
  local idsKeyIndex, indexCount = readValues(2)
  local indexes = {readValues(indexCount)}
  resetUsage(keyState)
  if keyState == template.total then
    -- The epoch must outlive every key that has not yet been reset to it, and one with credit never expires.
    saveDirtyKeyStates()
    for keyIndex = 1, #KEYS do
      releaseCounter(keyIndex)
    end
    local extra = getOrCreateExtra(keyState)
    lastUniqueId = lastUniqueId + 1
    keyState.epoch, liveKeyCounts = lastUniqueId, {}
    extra.epochRetainUntil = redisCall('EXISTS', KEYS[idsKeyIndex]) == 1 and FOREVER or extra.epochRetainUntil
    for _, index in ipairs(indexes) do
      extra.epochRetainUntil = max(extra.epochRetainUntil, now + 1000 * max(redisCall('PTTL', KEYS[index]), 1000))
      redisCall('UNLINK', KEYS[index])
    end
  end
  -- Without the PUBLISH permission, other nodes notice the reset when their caches expire.
  redis.pcall('PUBLISH', channel, keyState.key)
end

local function raiseAlert(keyState, template)
  local name, level, rearmLevel, expiresAt = readValues(4)
  -- A key with no key state was erased after the alert's check had read it.
  local isRaised = (keyState.exists or keyState.isDirty or keyState == template.total)
      and getCreditAccounts().setAlertMarker(keyState, name, level, rearmLevel, expiresAt)
  local id, alert, leaseDuration, alertsKeyIndex, leasesKeyIndex = readValues(readValues(1) and 5 or 0)
  if isRaised and id then
    redisCall('HSET', KEYS[alertsKeyIndex], id, packStruct('<d', now) .. alert)
    redisCall('ZADD', KEYS[leasesKeyIndex], formatInteger(now + leaseDuration), id)
  end
  writeNumber(isRaised and APPLIED or DUPLICATE)
end

local function inspectItem()
  local keyState, template = readItem()
  local isLive = keyState.expiresAt > now or keyState.isDirty
  local isAdmitted = isLive or keyState == template.total or keyState.account and creditAccounts.hasBalance(keyState)
  writeNumbers((isAdmitted or hasKeyCapacity(template)) and 0 or 1, isLive and 1 or 0)
  writeText(keyState.tier)
  local states, view = getCurrentView(keyState, template, true)
  writeUsage(states, template)
  for i = 1, #template do
    if template[i].budgetType then
      writeBudgetStatus(view, states[i])
    end
  end
end

local function readItemUsage()
  local keyState, template = readItem()
  writeUsage((getCurrentView(keyState, template)), template)
end

-- Returns the handler of an operation that applies `update` to one item.
local function createUpdateHandler(update, option)
  return function()
    local keyState, template = readItem()
    update(keyState, template, option)
    markWritten(keyState, template)
    writeUsage((getCurrentView(keyState, template)), template)
  end
end

handlers[Opcode.COMMIT], handlers[Opcode.STORE_RESERVATION] = beginCommit, storeReservation
handlers[Opcode.SETTLE], handlers[Opcode.REFUND] = settleReservation, refundCharge
handlers[Opcode.READ], handlers[Opcode.INSPECT] = readItemUsage, inspectItem
handlers[Opcode.REPLAY_SETTLE] = function()
  settleReservation(true)
end
handlers[Opcode.DELETE] = function()
  deleteKeyState((readItem()))
end
handlers[Opcode.RAISE_USAGE] = createUpdateHandler(changeUsage)
handlers[Opcode.ADD_USAGE] = createUpdateHandler(changeUsage, true)
handlers[Opcode.RESET] = createUpdateHandler(resetItem)
handlers[Opcode.APPLY_CREDIT] = createUpdateHandler(applyCredit)
handlers[Opcode.APPLY_CORRECTION] = createUpdateHandler(applyCorrection)
handlers[Opcode.RESTORE_SPEND] = createUpdateHandler(restoreSpend)
handlers[Opcode.RAISE_ALERT] = createUpdateHandler(raiseAlert)
handlers[Opcode.UPDATE_LEASE] = createUpdateHandler(function(keyState, template)
  updateLease(keyState, template, readValues(2))
end)
handlers[Opcode.DEREGISTER] = createUpdateHandler(function(keyState)
  local batchSequence = readValues(1)
  if keyState.extra then
    (waitQueue or defineWaitQueue()).deregisterNode(keyState, batchSequence)
  end
end)
handlers[Opcode.OFFER_SLOT] = createUpdateHandler(function(keyState, template)
  local rank, token = readValues(2)
  writeNumber(keyState.extra and (waitQueue or defineWaitQueue()).offerSlot(keyState, template, rank, token) and APPLIED
      or CONFLICT)
end)

return runGeneralPath()

end -- of runLaterStages, which fast_path.lua starts
return runLaterStages()
