-- Helpers that every script starts with.

-- Some servers would format a large number in exponent notation.
local function formatInteger(number)
  return string.format('%.0f', number)
end

-- Returns Redis's time in microseconds.
local function readRedisTime()
  local time = redis.pcall('TIME')
  if time.err then
    error({err = 'ERR Scripts cannot run TIME. Allow it (+time), or set agent-quota.redis.clock to client: ' .. time.err})
  end
  return time[1] * 1000000 + time[2]
end
