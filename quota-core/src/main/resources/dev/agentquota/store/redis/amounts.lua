-- The Lua counterpart of ExactAmounts. A double cannot count the billionths of more than nine million units, so an
-- amount is a pair: its floor in units, and the billionths above that. Amounts are immutable, and support +, - and <.

local function defineAmounts()
  local NANOS_PER_UNIT, Amount = 1e9, {}

  function Amount.create(whole, nanos)
    local carry = floor(nanos / NANOS_PER_UNIT)
    return setmetatable({whole + carry, nanos - carry * NANOS_PER_UNIT}, Amount)
  end

  Amount.ZERO = Amount.create(0, 0)

  function Amount.__add(a, b)
    return Amount.create(a[1] + b[1], a[2] + b[2])
  end

  function Amount.__sub(a, b)
    return Amount.create(a[1] - b[1], a[2] - b[2])
  end

  function Amount.__lt(a, b)
    return a[1] < b[1] or a[1] == b[1] and a[2] < b[2]
  end

  function Amount.min(a, b)
    return b < a and b or a
  end

  function Amount.max(a, b)
    return a < b and b or a
  end

  function Amount.fromScaled(scale, scaledAmount)
    local rest = math.fmod(scaledAmount, scale)
    return Amount.create(floor((scaledAmount - rest) / scale + 0.5), floor(rest * (NANOS_PER_UNIT / scale)))
  end

  -- `round` is `floor` or `ceil`.
  function Amount.toScaled(scale, amount, round)
    return amount[1] * scale + round(amount[2] / (NANOS_PER_UNIT / scale))
  end

  -- Rounds a cost up to 9 decimals. A large cost is its shortest decimal form, as in BigDecimal.valueOf.
  function Amount.fromCost(cost)
    local whole, fraction = 0, cost
    for digitCount = 15, cost > 1e6 and 17 or 0 do
      local text = string.format('%.' .. digitCount .. 'g', cost)
      if tonumber(text) == cost then
        whole, fraction = floor(cost), tonumber(text:match('^%d+(%.%d+)$') or 0)
        break
      end
    end
    return Amount.create(whole, toScaledAmount({scale = NANOS_PER_UNIT}, fraction))
  end

  return Amount
end
