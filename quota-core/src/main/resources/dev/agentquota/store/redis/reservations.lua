-- Stores reservations, and appends the batch's usage records to the journal. Both are opaque: see ReservationFormat.java
-- and Journal.java. A reservation at its initial revision is in its owner's hash, so that granting and settling it costs
-- one field each. Any other revision is in the shard's hash, with indexes: see commits.lua.

-- The commit whose updates are being applied: its group in the journal, where its operations end, and what credit has
-- paid of them.
local commitGroup, commitEnd, commitPayments, journalNotes = false, 0, '', ''

local openReservation, tryBeginCommit, saveReservations, isResolved

if usesReservations then
  -- The KEYS of a batch that uses reservations or the journal.
  local ownKey, ownersKey, journalKey = KEYS[2], KEYS[3], KEYS[8]
  local openedFields, openedCount, minTimeout, resolvedIds, resolvedCount, formats = {}, 0, FOREVER, {}, 0, {}
  isResolved = {}

  -- Stores the reservation of a claim that was just granted, with the receipts at these indexes of `output`. The claim's
  -- id, argument index and timeout are at `position` of the input.
  function openReservation(position, first, last)
    local timeout, count = input[position + 2], last - first + 1
    if not formats[count] then
      formats[count] = '<ddd' .. string.rep('d', count)
    end
    if timeout < minTimeout then
      minTimeout = timeout
    end
    openedCount = openedCount + 2
    openedFields[openedCount - 1] = input[position]
    openedFields[openedCount] =
        packStruct(formats[count], now + timeout, now, count, unpack(output, first, last)) .. ARGV[input[position + 1]]
  end

  -- Starts the commit at `position` if it is of the most common kind, which resolves one of this node's reservations at
  -- its initial revision, or has none.
  function tryBeginCommit(position)
    local id = input[position + 3]
    if input[position + 4] or id and (isResolved[id] or redisCall('HEXISTS', ownKey, id) == 0) then
      return false
    end
    if id then
      resolvedCount = resolvedCount + 1
      isResolved[id], resolvedIds[resolvedCount] = true, id
    end
    commitEnd, commitGroup, commitPayments = input[position + 1], input[position + 2], ''
    return true
  end

  function saveReservations()
    if journalArgument then
      redisCall('RPUSH', journalKey, packStruct('<ddd', now, nodeId, sequence) .. journalNotes, ARGV[journalArgument])
    end
    if openedCount > 0 then
      redisCall('HSET', ownKey, unpack(openedFields))
      redisCall('ZADD', ownersKey, 'LT', formatInteger(now + minTimeout), formatInteger(nodeId))
    end
    if resolvedCount > 0 then
      redisCall('HDEL', ownKey, unpack(resolvedIds))
    end
  end
end
