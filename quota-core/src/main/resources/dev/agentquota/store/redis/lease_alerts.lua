-- Leases and returns the alerts whose leases have ended, and deletes those that are too old.
--
-- KEYS: the hash of alerts, their leases. ARGV: the time, the end of the new leases, the maximum count, the retention.

local alerts = {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', ARGV[1], 'LIMIT', 0, ARGV[3])) do
  local text = redis.call('HGET', KEYS[1], id)
  if text and struct.unpack('<d', text) + ARGV[4] > tonumber(ARGV[1]) then
    redis.call('ZADD', KEYS[2], ARGV[2], id)
    table.insert(alerts, text)
  else
    redis.call('HDEL', KEYS[1], id)
    redis.call('ZREM', KEYS[2], id)
  end
end
return alerts
