-- The Lua counterpart of CreditAccount and CreditBalance, and of the parts of UsageAccounting that involve credit. An
-- account is part of its key's state. KeyStateFormat.java also reads and writes its stored form.

function defineCreditAccounts()
  local NANOS_PER_UNIT, CREDIT_FORMAT, DRAW_FORMAT, MARKER_FORMAT = 1e9, '<Hc0BdddddddddddddH', '<dddddd', '<Hc0dd'
  local Amount = defineAmounts()
  local ZERO, createAmount, fromScaled, toScaled = Amount.ZERO, Amount.create, Amount.fromScaled, Amount.toScaled
  creditAccounts = {Amount = Amount}

  function creditAccounts.decode(text)
    local account, creditCount, markerCount, offset = {credits = {}, markers = {}}, unpackStruct('<HH', text)
    for _ = 1, creditCount do
      local fields = {unpackStruct(CREDIT_FORMAT, text, offset)}
      local credit = {
        isGranted = fields[2] == 1, creditSum = createAmount(fields[3], fields[4]),
        balance = createAmount(fields[5], fields[6]), held = createAmount(fields[7], fields[8]),
        overdraft = createAmount(fields[9], fields[10]), overdraftEnd = fields[11],
        windowRemainders = {unpack(fields, 12, 15)}, drawsByPeriod = {},
      }
      account.credits[fields[1]], offset = credit, fields[17]
      for _ = 1, fields[16] do
        local draw = {unpackStruct(DRAW_FORMAT, text, offset)}
        credit.drawsByPeriod[draw[1]], offset =
            {periodEnd = draw[2], excluded = createAmount(draw[3], draw[4]), included = createAmount(draw[5], draw[6])},
            draw[7]
      end
    end
    for _ = 1, markerCount do
      local name, level, expiresAt, nextOffset = unpackStruct(MARKER_FORMAT, text, offset)
      account.markers[name], offset = {level = level, expiresAt = expiresAt}, nextOffset
    end
    return account
  end

  local function endOverdraft(credit)
    credit.overdraft, credit.overdraftEnd, credit.balance = ZERO, 0, credit.isGranted and credit.balance or ZERO
  end

  local function encodeCredit(unit, credit)
    local draws, drawCount = '', 0
    for period, draw in pairs(credit.drawsByPeriod) do
      draws, drawCount = draws .. packStruct(DRAW_FORMAT, period, draw.periodEnd, draw.excluded[1], draw.excluded[2],
          draw.included[1], draw.included[2]), drawCount + 1
    end
    local windows = credit.windowRemainders
    return packStruct(CREDIT_FORMAT, #unit, unit, credit.isGranted and 1 or 0, credit.creditSum[1], credit.creditSum[2],
        credit.balance[1], credit.balance[2], credit.held[1], credit.held[2], credit.overdraft[1], credit.overdraft[2],
        credit.overdraftEnd, windows[1], windows[2], windows[3], windows[4], drawCount) .. draws
  end

  -- Returns the account's stored form, the time until which it makes its key live, and whether it must never expire.
  function creditAccounts.encode(account)
    local credits, markers, liveUntil, isPermanent = {}, {}, 0, false
    for unit, credit in pairs(account.credits) do
      local activeUntil = (credit.balance > ZERO or credit.held > ZERO) and FOREVER or credit.overdraftEnd
      if credit.isGranted or activeUntil > now then
        credits[#credits + 1] = encodeCredit(unit, credit)
        liveUntil, isPermanent = max(liveUntil, activeUntil), isPermanent or credit.isGranted
      end
    end
    for name, marker in pairs(account.markers) do
      markers[#markers + 1] = packStruct(MARKER_FORMAT, #name, name, marker.level, marker.expiresAt)
      liveUntil = max(liveUntil, marker.expiresAt)
    end
    local isNeeded = isPermanent or liveUntil > now
    return isNeeded and packStruct('<HH', #credits, #markers) .. table.concat(credits) .. table.concat(markers) or '',
        liveUntil, isPermanent
  end

  function creditAccounts.copy(account)
    local text = creditAccounts.encode(account)
    return text ~= '' and creditAccounts.decode(text) or nil
  end

  local function findCredit(keyState, unit)
    local credit = keyState.account and keyState.account.credits[unit]
    if credit then
      credit.keyState = keyState
      for period, draw in pairs(credit.drawsByPeriod) do
        credit.drawsByPeriod[period] = now < draw.periodEnd and draw or nil
      end
      if now >= credit.overdraftEnd then
        endOverdraft(credit)
      end
    end
    return credit
  end

  local function getOrCreateAccount(keyState)
    keyState.account = keyState.account or {credits = {}, markers = {}}
    return keyState.account
  end

  local function getOrCreateCredit(keyState, unit)
    local credits = getOrCreateAccount(keyState).credits
    credits[unit] = findCredit(keyState, unit) or {
      isGranted = false, creditSum = ZERO, balance = ZERO, held = ZERO, overdraft = ZERO, overdraftEnd = 0,
      windowRemainders = {0, 0, 0, 0}, drawsByPeriod = {}, keyState = keyState,
    }
    return credits[unit]
  end

  local function getUnspentUsage(state)
    return max(0, state.limit.capacity - getSettledUsage(state))
  end

  local function getExactSettled(state)
    return fromScaled(state.limit.scale, getSettledUsage(state)) - createAmount(0, state.surplusNanos or 0)
  end

  -- Only for a fixed window.
  local function setExactSettled(state, amount)
    local scale = state.limit.scale
    state.used, state.surplusNanos = state.unsettled + toScaled(scale, amount, ceil), -amount[2] % (NANOS_PER_UNIT / scale)
  end
  creditAccounts.getExactSettled, creditAccounts.setExactSettled = getExactSettled, setExactSettled

  -- Removes at most `scaledAmount` of the settled usage, newest first.
  local function removeSettled(state, scaledAmount)
    local log, removed = state.log, min(scaledAmount, getSettledUsage(state))
    if state.limit.code == SLIDING_WINDOW then
      removed = 0
      for i = #log - 1, 2, -3 do
        local part = min(scaledAmount - removed, max(0, log[i] - log[i + 1]))
        log[i], removed = log[i] - part, removed + part
      end
    end
    state.used = state.used - removed
  end

  local function addSettled(state, amount)
    local scaledAmount = toScaled(state.limit.scale, amount, ceil)
    if state.limit.code == FIXED_WINDOW then
      setExactSettled(state, Amount.max(ZERO, getExactSettled(state) + amount))
    elseif scaledAmount > 0 then
      state.limit.algorithm.charge(state, scaledAmount)
    else
      removeSettled(state, -scaledAmount)
    end
  end

  -- As LimiterState.refundSettled.
  local function refundSettled(state, refundId, amount)
    local code, scaledAmount = state.limit.code, toScaled(state.limit.scale, amount, floor)
    if code == SLIDING_WINDOW then
      state.limit.algorithm.settle(state, refundId, 0, scaledAmount)
    elseif code ~= FIXED_WINDOW and code ~= CUMULATIVE then
      removeSettled(state, min(refundId, scaledAmount))
    elseif code == CUMULATIVE or refundId >= state.windowEnd then
      addSettled(state, ZERO - amount)
    end
  end

  local function getDrawnAmount(credit, limit)
    local draw = credit.drawsByPeriod[limit.period]
    return draw and draw.excluded or ZERO
  end

  -- As CreditBalance.computePeriodEnd.
  local function computePeriodEnd(credit, limit)
    for _, states in ipairs(credit.keyState) do
      local state = limit.code == FIXED_WINDOW and findSameKind(limit, states)
      if state and state.windowEnd > now and not state.isWindowEndEstimated then
        return state.windowEnd
      end
    end
    return limit.code == FIXED_WINDOW and createEmptyState(limit).windowEnd or now + limit.period
  end

  local function addToDraw(credit, limit, excluded, included)
    local draw = credit.drawsByPeriod[limit.period]
        or {periodEnd = computePeriodEnd(credit, limit), excluded = ZERO, included = ZERO}
    credit.drawsByPeriod[limit.period], draw.excluded, draw.included =
        draw, Amount.max(ZERO, draw.excluded + excluded), Amount.max(ZERO, draw.included + included)
  end

  local function recordDraw(credit, template, limit, amount)
    addToDraw(credit, limit, amount, ZERO)
    for i = 1, template.ownLimitCount do
      local other = template[i].limit
      if other.isCalendarBudget and other.unit == limit.unit and other.period ~= limit.period then
        addToDraw(credit, other, ZERO, amount)
      end
    end
  end

  local function applyDraw(credit, template, limit, covered, uncovered, isInCurrentPeriod)
    credit.balance = credit.balance - covered
    if isInCurrentPeriod and (covered > ZERO or covered < ZERO) then
      recordDraw(credit, template, limit, covered)
    end
    if isInCurrentPeriod and uncovered > ZERO then
      credit.balance, credit.overdraft = credit.balance - uncovered, credit.overdraft + uncovered
      credit.overdraftEnd = credit.overdraftEnd > now and credit.overdraftEnd or computePeriodEnd(credit, limit)
    end
  end

  local function drawCredit(credit, template, limit, amount, isInCurrentPeriod)
    local covered = credit.isGranted and amount or ZERO
    applyDraw(credit, template, limit, covered, amount - covered, isInCurrentPeriod)
    return covered
  end

  function creditAccounts.readDraw()
    return {paid = createAmount(readValues(2)), overdraft = createAmount(readValues(2)), isBeforeReset = readValues(1)}
  end

  -- As CreditBalance.replayDraw. Returns what credit paid.
  function creditAccounts.replayDraw(keyState, template, limit, draw, isInCurrentPeriod)
    local isPaid = draw.paid > ZERO or draw.paid < ZERO
    local credit = (isPaid or draw.overdraft > ZERO) and getOrCreateCredit(keyState, limit.unit)
        or findCredit(keyState, limit.unit)
    if credit then
      credit.isGranted = credit.isGranted or isPaid
      applyDraw(credit, template, limit, draw.paid, draw.overdraft, isInCurrentPeriod and not draw.isBeforeReset)
      if credit.isGranted then
        credit.balance = credit.balance + credit.overdraft
        endOverdraft(credit)
      end
    end
    return draw.paid
  end

  local function restoreCredit(credit, template, limit, amount, isInCurrentPeriod)
    credit.balance = credit.balance + amount
    if isInCurrentPeriod then
      recordDraw(credit, template, limit, ZERO - amount)
    end
  end

  local function returnOverdraft(credit, state)
    local remaining = Amount.min(credit.overdraft,
        Amount.max(ZERO, getExactSettled(state) - fromScaled(state.limit.scale, state.limit.capacity)))
    credit.balance, credit.overdraft = credit.balance + (credit.overdraft - remaining), remaining
  end

  function creditAccounts.adoptLongestBudget(keyState, state)
    local limit = state.limit
    local credit = findCredit(keyState, limit.unit)
    local draw = credit and credit.drawsByPeriod[limit.period]
    if draw and draw.included > ZERO and limit.isCalendarBudget then
      local removed = Amount.min(draw.included, getExactSettled(state))
      addSettled(state, ZERO - removed)
      addToDraw(credit, limit, removed, ZERO - draw.included)
    end
    if credit and credit.overdraft > ZERO then
      returnOverdraft(credit, state)
      credit.overdraftEnd = limit.isCalendarBudget and computePeriodEnd(credit, limit) or credit.overdraftEnd
    end
  end

  function creditAccounts.startNewPeriod(account)
    account.markers = {}
    for _, credit in pairs(account.credits) do
      credit.drawsByPeriod = {}
      endOverdraft(credit)
    end
  end

  function creditAccounts.getMaxUsed(keyState, state, cost, ignoreHolds)
    local credit = findCredit(keyState, state.limit.unit)
    local availableCredit =
        credit and toScaled(state.limit.scale, ignoreHolds and credit.balance or credit.balance - credit.held, floor) or 0
    return availableCredit <= 0 and -1 or max(state.limit.capacity, getSettledUsage(state)) + availableCredit - cost
  end

  -- Returns the part of `cost` to charge to the limiter state and, for an estimate, the billionths of credit that it
  -- holds.
  function creditAccounts.charge(keyState, template, state, cost, isEstimate)
    local limit = state.limit
    local credit = findCredit(keyState, limit.unit)
    if not (credit and credit.isGranted) then
      return cost
    elseif not isEstimate then
      local excess = cost - getUnspentUsage(state)
      return excess <= 0 and cost
          or cost - toScaled(limit.scale, drawCredit(credit, template, limit, fromScaled(limit.scale, excess), true), floor)
    end
    local held = max(0,
        min(cost - max(0, limit.capacity - state.used), toScaled(limit.scale, credit.balance - credit.held, floor)))
    local heldNanos = held * (NANOS_PER_UNIT / limit.scale)
    credit.held = credit.held + fromScaled(NANOS_PER_UNIT, heldNanos)
    return cost - held, heldNanos
  end

  function creditAccounts.recordUnspentBudget(keyState, state)
    local credit = state.limit.isCalendarBudget and findCredit(keyState, state.limit.unit)
    if credit and credit.isGranted then
      local windows = credit.windowRemainders
      if windows[1] ~= state.windowEnd then
        windows[3], windows[4] = windows[1], windows[2]
      end
      windows[1], windows[2] = state.windowEnd, getUnspentUsage(state) * (NANOS_PER_UNIT / state.limit.scale)
    end
  end

  local function chargeEndedWindow(keyState, limit, windowEnd, cost)
    local credit, nanosPerScaled = cost > 0 and findCredit(keyState, limit.unit), NANOS_PER_UNIT / limit.scale
    for i = 1, credit and 3 or 0, 2 do
      local windows = credit.windowRemainders
      if windows[i] == windowEnd then
        local appliedAmount = min(cost, floor(windows[i + 1] / nanosPerScaled))
        windows[i + 1] = windows[i + 1] - appliedAmount * nanosPerScaled
        return cost - appliedAmount
      end
    end
    return 0
  end

  -- Returns the scaled amount that was held.
  function creditAccounts.releaseHold(keyState, limit, heldNanos)
    local credit = getOrCreateCredit(keyState, limit.unit)
    credit.held = Amount.max(ZERO, credit.held - fromScaled(NANOS_PER_UNIT, heldNanos))
    return floor(heldNanos / (NANOS_PER_UNIT / limit.scale))
  end

  -- Pays the part of `actual` that exceeds the budget. Returns the scaled cost that remains for the limiter state,
  -- what credit paid and the overdraft. `state` may be nil.
  function creditAccounts.payExcess(keyState, template, limit, state, isOpen, reserved, actual, isInCurrentPeriod,
      reservationId)
    local cost = toScaledAmount(limit, actual)
    local unpaid = isOpen and cost or cost - reserved
    local excess = isInCurrentPeriod and unpaid - (state and getUnspentUsage(advanceState(state)) or limit.capacity)
        or chargeEndedWindow(keyState, limit, reservationId, unpaid)
    if excess <= 0 then
      return cost
    end
    local surplusNanos = isInCurrentPeriod and state and getSettledUsage(state) <= limit.capacity and state.surplusNanos
    local exactExcess = Amount.max(ZERO,
      Amount.fromCost(actual) - fromScaled(limit.scale, cost - excess) - createAmount(0, surplusNanos or 0))
    local paid = drawCredit(getOrCreateCredit(keyState, limit.unit), template, limit, exactExcess, isInCurrentPeriod)
    return cost - excess + toScaled(limit.scale, exactExcess - paid, ceil), paid, exactExcess - paid
  end

  -- As UsageAccounting.settleBeforeReset. Returns what credit paid, if anything.
  function creditAccounts.settleBeforeReset(keyState, template, limit, estimate, actual, heldNanos)
    local credit = findCredit(keyState, limit.unit)
    if credit and credit.isGranted and (heldNanos > 0 or limit.capacity == 0) then
      creditAccounts.releaseHold(keyState, limit, heldNanos)
      local excess = Amount.fromCost(actual) - Amount.fromCost(estimate) + fromScaled(NANOS_PER_UNIT, heldNanos)
      return drawCredit(credit, template, limit, Amount.max(ZERO, excess), false)
    end
  end

  local function reconcileOverdraft(keyState, state)
    local credit = findCredit(keyState, state.limit.unit)
    if credit then
      returnOverdraft(credit, state)
      creditAccounts.recordUnspentBudget(keyState, state)
    end
  end

  creditAccounts.reconcileOverdraft = reconcileOverdraft

  -- As UsageAccounting.refundCharge. `state` is given if the charge still counts. Returns the negated credit restored.
  function creditAccounts.refundCharge(keyState, template, entry, state, refundId, refund, creditPaid)
    local usesCredit, limit = entry.budgetType == CREDIT_BUDGET, state and state.limit or entry.limit
    local restored = usesCredit and Amount.min(refund, creditPaid) or ZERO
    if restored > ZERO then
      restoreCredit(getOrCreateCredit(keyState, limit.unit), template, limit, restored, state)
    end
    if state then
      refundSettled(advanceState(state), refundId, refund - restored)
      if usesCredit then
        reconcileOverdraft(keyState, state)
      end
    end
    return ZERO - restored
  end

  -- Returns the settled spend of a budget's period, including what credit paid.
  function creditAccounts.getSpentAmount(keyState, entry, state)
    local credit = entry.budgetType == CREDIT_BUDGET and findCredit(keyState, state.limit.unit)
    return getExactSettled(state) + (credit and getDrawnAmount(credit, state.limit) or ZERO)
  end

  -- As UsageAccounting.applyCorrection, for one budget. Returns the signed part that credit paid, and the overdraft.
  function creditAccounts.applyCorrection(keyState, template, entry, state, amount, replayedDraw)
    local limit, paid, overdraft = state.limit, ZERO, ZERO
    local credit = entry.budgetType == CREDIT_BUDGET and getOrCreateCredit(keyState, limit.unit)
    if credit and replayedDraw then
      paid = creditAccounts.replayDraw(keyState, template, limit, replayedDraw, true)
    elseif credit and amount < ZERO then
      paid = ZERO - Amount.min(ZERO - amount, getDrawnAmount(credit, limit))
      restoreCredit(credit, template, limit, ZERO - paid, true)
    elseif credit then
      local unspent = Amount.max(ZERO, fromScaled(limit.scale, limit.capacity) - getExactSettled(state))
      local excess = Amount.max(ZERO, amount - unspent)
      paid = drawCredit(credit, template, limit, excess, true)
      overdraft = excess - paid
    end
    if replayedDraw and replayedDraw.isBeforeReset then
      return paid, overdraft
    end
    addSettled(state, amount - paid)
    if credit then
      reconcileOverdraft(keyState, state)
    end
    return paid, overdraft
  end

  -- As UsageAccounting.addCredit. Returns the overdraft that the credit paid.
  function creditAccounts.addAmount(keyState, template, unit, amount, replayedDraw)
    local credit, paid = getOrCreateCredit(keyState, unit), ZERO
    credit.creditSum, credit.balance = credit.creditSum + amount, credit.balance + amount
    credit.isGranted = credit.isGranted or amount > ZERO or amount < ZERO
    if not (credit.isGranted and (credit.overdraft > ZERO or replayedDraw and replayedDraw.paid > ZERO)) then
      return paid
    end
    local states = getAlignedStates(keyState, template)
    for i, entry in ipairs(template) do
      if entry.budgetType == CREDIT_BUDGET and entry.limit.unit == unit then
        if replayedDraw then
          paid = creditAccounts.replayDraw(keyState, template, entry.limit, replayedDraw, true)
          addSettled(states[i], replayedDraw.isBeforeReset and ZERO or ZERO - paid)
          return paid
        end
        returnOverdraft(credit, states[i])
        paid = credit.overdraft
        addSettled(states[i], ZERO - paid)
        recordDraw(credit, template, entry.limit, paid)
        creditAccounts.recordUnspentBudget(keyState, states[i])
      end
    end
    credit.balance = credit.balance + credit.overdraft - paid
    endOverdraft(credit)
    return paid
  end

  function creditAccounts.getConsumed(keyState, unit)
    local credit = findCredit(keyState, unit)
    return credit and credit.isGranted and credit.creditSum - credit.balance or ZERO
  end

  function creditAccounts.raiseConsumed(keyState, unit, consumed)
    local credit = getOrCreateCredit(keyState, unit)
    credit.balance = Amount.min(credit.balance, credit.creditSum - consumed)
  end

  function creditAccounts.hasBalance(keyState)
    for _, credit in pairs(keyState.account.credits) do
      if credit.balance > ZERO then
        return true
      end
    end
  end

  -- Writes a BudgetStatus.CreditStatus.
  function creditAccounts.writeStatus(keyState, limit)
    local credit = findCredit(keyState, limit.unit) or {balance = ZERO, held = ZERO, drawsByPeriod = {}}
    local drawn = getDrawnAmount(credit, limit)
    writeNumbers(credit.balance[1], credit.balance[2], credit.held[1], credit.held[2], drawn[1], drawn[2],
        credit.isGranted and 1 or 0)
  end

  function creditAccounts.setAlertMarker(keyState, name, level, rearmLevel, expiresAt)
    local markers = getOrCreateAccount(keyState).markers
    local marker = markers[name]
    if marker and (marker.expiresAt > now or marker.expiresAt >= expiresAt) and marker.level >= level then
      marker.level = max(marker.level, rearmLevel)
      return false
    end
    markers[name] = {level = rearmLevel, expiresAt = expiresAt}
    return true
  end

  return creditAccounts
end
