-- Returns the ids and values of one owner's reservations at their initial revision that are due.
--
-- KEYS: the owner's hash, the set of owners. ARGV: the owner, the latest deadline to return, the maximum count. The
-- owner's score is a lower bound of its deadlines, which this makes exact.

local fields, dueBy, maxLength = redis.call('HGETALL', KEYS[1]), tonumber(ARGV[2]), 2 * ARGV[3]
local dueFields, minDeadline = {}, math.huge
for i = 1, #fields, 2 do
  local deadline = struct.unpack('<d', fields[i + 1])
  minDeadline = math.min(minDeadline, deadline)
  if deadline <= dueBy and #dueFields < maxLength then
    table.insert(dueFields, fields[i])
    table.insert(dueFields, fields[i + 1])
  end
end
if fields[1] then
  redis.call('ZADD', KEYS[2], formatInteger(minDeadline), ARGV[1])
else
  redis.call('ZREM', KEYS[2], ARGV[1])
end
return dueFields
