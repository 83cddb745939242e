-- Runs commands atomically for the holder of a ledger's lock. See LedgerTransaction.java.
--
-- KEYS: the lock, then the keys that the commands use. ARGV: the lock's expected token, its next token, its TTL, then for
-- each command: its name, its key's index, its argument count and its arguments. Returns nothing if the lock was lost,
-- and otherwise 1 and the reply of each read.

local token = redis.call('GET', KEYS[1])
if token ~= ARGV[1] then
  -- The client may send a transaction again after a reconnect.
  return token == ARGV[2] and {1} or {}
end

-- Calls `action` with each command's name, its key and its arguments, until that returns false.
local function forEachCommand(action)
  local position = 4
  while position <= #ARGV do
    local lastPosition = position + 2 + ARGV[position + 2]
    if action(ARGV[position], KEYS[tonumber(ARGV[position + 1])], position + 3, lastPosition) == false then
      return false
    end
    position = lastPosition + 1
  end
  return true
end

-- A script has no rollback, so all checks precede the first write. Redis 6 cannot check permissions.
local isCurrent = forEachCommand(function(command, key, first, last)
  if command == 'EXPECT-LINDEX' then
    return redis.call('LINDEX', key, ARGV[first]) == ARGV[last]
  elseif rawget(redis, 'acl_check_cmd')
      and not redis.acl_check_cmd(command, key, unpack(ARGV, first, math.min(last, first + 3))) then
    error({err = 'NOPERM This user needs the command ' .. command})
  end
end)
if not isCurrent then
  return {}
end

-- The lock is the first write, so that a full Redis rejects the transaction as a whole.
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
local replies = {1}
forEachCommand(function(command, key, first, last)
  local reply = command ~= 'EXPECT-LINDEX' and redis.call(command, key, unpack(ARGV, first, last))
  if command == 'GET' or command == 'LLEN' then
    replies[#replies + 1] = reply or ''
  end
end)
return replies
