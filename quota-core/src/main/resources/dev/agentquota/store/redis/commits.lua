-- The last stage starts with the general form of a commit: a compare-and-set of any reservation. See reservations.lua.

local REVISED_FORMAT, ABSENT, EXPIRED_STATUS = '<dBHc0I4c0', -1, 2

-- The indexes in KEYS, as in RedisReservations.listScriptKeys.
local Key = {OWN_RESERVATIONS = 2, REVISED_RESERVATIONS = 4, DEADLINES = 5, OWNED_IDS = 6, RESPONSE_IDS = 7}

-- Whether the reservation that the current commit replaces was already a tombstone of an expiry.
local wasExpired

-- Notes in the journal that credit paid an amount for a group's usage record, or with no unit that the group was not
-- applied.
local function addJournalNote(group, whole, nanos, quota, unit)
  local payment = packStruct('<ddHc0Hc0', whole, nanos, #quota, quota, #unit, unit)
  journalNotes = group and journalNotes .. packStruct('<d', group) .. payment or journalNotes
  return payment
end

-- Deletes the commit's reservation if it has the expected revision. Otherwise skips the commit, and writes the stored
-- reservation.
local function beginCommit()
  local endPosition, group, id, ownerKeyIndex = readValues(4)
  -- Without an owner's key, tryBeginCommit has declined a commit that expects the initial revision.
  local ownerKey, expectedRevision = KEYS[ownerKeyIndex or Key.OWN_RESERVATIONS], ownerKeyIndex and readValues(1) or 0
  local initialText = not isResolved[id] and redisCall('HGET', ownerKey, id)
  local text = initialText and packStruct(REVISED_FORMAT, 0, 0, 0, '', 0, '') .. initialText
      or redisCall('HGET', KEYS[Key.REVISED_RESERVATIONS], id)
  local revision, status, responseId = ABSENT, nil, nil
  if text then
    revision, status, responseId = unpackStruct(REVISED_FORMAT, text)
  end
  if revision ~= expectedRevision then
    addJournalNote(group, 0, 0, '', '')
    cursor = endPosition
    writeNumber(1)
    return writeText(text or '')
  end

  if initialText then
    redisCall('HDEL', ownerKey, id)
  elseif text then
    redisCall('HDEL', KEYS[Key.REVISED_RESERVATIONS], id)
    redisCall('ZREM', KEYS[Key.DEADLINES], id)
    redisCall('SREM', KEYS[Key.OWNED_IDS], id)
    if responseId ~= '' and redisCall('HGET', KEYS[Key.RESPONSE_IDS], responseId) == id then
      redisCall('HDEL', KEYS[Key.RESPONSE_IDS], responseId)
    end
  end
  commitEnd, commitGroup, commitPayments, wasExpired = endPosition, group, '', status == EXPIRED_STATUS
  writeNumber(0)
end

-- The last operation of a commit that has a replacement.
local function storeReservation()
  local id, revision, status, deadline, responseId, payments, argumentIndex = readValues(7)
  payments = status == EXPIRED_STATUS and not wasExpired and commitPayments or payments
  redisCall('HSET', KEYS[Key.REVISED_RESERVATIONS], id,
      packStruct(REVISED_FORMAT, revision, status, #responseId, responseId, #payments, payments) .. ARGV[argumentIndex])
  redisCall('ZADD', KEYS[Key.DEADLINES], formatInteger(deadline), id)
  if status < EXPIRED_STATUS and responseId ~= '' then
    redisCall('HSET', KEYS[Key.RESPONSE_IDS], responseId, id)
  elseif status < EXPIRED_STATUS then
    redisCall('SADD', KEYS[Key.OWNED_IDS], id)
  end
end
