-- Returns the ids and values of the revised reservations that are open and due, and deletes due tombstones.
--
-- KEYS: the hash of reservations, their deadlines. ARGV: the time, the maximum count.

local EXPIRED_STATUS, dueFields = 2, {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', ARGV[1], 'LIMIT', 0, 1000)) do
  local text = redis.call('HGET', KEYS[1], id)
  if not text or select(2, struct.unpack('<dB', text)) >= EXPIRED_STATUS then
    redis.call('HDEL', KEYS[1], id)
    redis.call('ZREM', KEYS[2], id)
  elseif #dueFields < 2 * ARGV[2] then
    table.insert(dueFields, id)
    table.insert(dueFields, text)
  end
end
return dueFields
