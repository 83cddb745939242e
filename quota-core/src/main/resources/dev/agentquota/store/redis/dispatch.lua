-- The end of the third stage, which decides any claim.

-- RedisBatchEncoder.Opcode.
local Opcode = {
  ACQUIRE = 0, SETTLE = 1, COMMIT = 2, ACQUIRE_COMBINED = 3, UPDATE_LEASE = 4, CHECK = 5, REFUND = 6,
  STORE_RESERVATION = 7, DELETE = 8, READ = 9, INSPECT = 10, RAISE_USAGE = 11, ADD_USAGE = 12, RESET = 13,
  APPLY_CREDIT = 14, APPLY_CORRECTION = 15, RESTORE_SPEND = 16, RAISE_ALERT = 17, DEREGISTER = 18, OFFER_SLOT = 19,
  REPLAY_SETTLE = 20,
}

-- The function that reads and executes each operation, by opcode.
local handlers = {[Opcode.ACQUIRE] = acquireClaim, [Opcode.CHECK] = checkClaim}

-- Identical claims are sent as their sum, followed by one of them. The fast path has declined the sum.
handlers[Opcode.ACQUIRE_COMBINED] = function()
  local _, claimCount, claimLength = readValues(3)
  local claimPosition = cursor - 3 + claimLength
  for _ = 1, claimCount do
    cursor = claimPosition
    acquireClaim()
  end
end

-- Executes operations until one has no handler yet. After the last one, returns the reply.
local function runGeneralPath()
  local reply
  while not reply and handlers[input[cursor]] do
    cursor = cursor + 1
    handlers[input[cursor - 1]]()
    plainItems.clearCache()
    local endPosition = cursor
    reply = runFastPath()
    if cursor ~= endPosition then
      isSequenceTerminated, blockedKeys = false, nil
    end
  end
  return reply
end

-- Redis raises OOM and READONLY only at the first write, and OOM not at all after a deletion. This empty write makes it
-- reject the batch before a deletion or a message to another node.
redisCall('SETRANGE', KEYS[1], '0', '')

reply = runGeneralPath()
if reply then
  return reply
end
