-- Returns the index of the first element of the record list KEYS[1] whose position exceeds ARGV[1], or the list's length.

local position, low, high = tonumber(ARGV[1]), 0, redis.call('LLEN', KEYS[1])
while low < high do
  local middle = math.floor((low + high) / 2)
  if struct.unpack('>I8', redis.call('LINDEX', KEYS[1], middle)) > position then
    high = middle
  else
    low = middle + 1
  end
end
return low
