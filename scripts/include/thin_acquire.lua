--include format

-- Returns what follows the token in a thin lock that is granted now. The calls of a batch can share it.
local function thin_rest(now, ttl, params)
  return format(THIN_TIMES_FORMAT, now, now + ttl * 1000) .. params
end

-- The fast path of acquire for a key that does not exist: it stores a thin lock. It reports
-- whether it did. If not, the general path must run. A second result is true if Redis refused the SET.
local function thin_acquire(key, token, rest, ttl)
  local result = redis.pcall('SET', key, THIN_START .. token .. rest, 'NX', 'PX', ttl)
  if not result then
    return false -- The key exists.
  elseif not result.ok then
    return false, true
  end
  return true
end
