--include format

-- The fast path of acquire for a key that does not exist: it stores a thin lock. Returns the
-- reply, or nil if the general path must run. A second result is true if Redis refused the SET.
local function thin_acquire(key, now, token, params, ttl, not_after)
  if now >= not_after then
    return nil
  end
  local value = format(THIN_FORMAT, token, now, now + ttl * 1000) .. params
  local result = redis.pcall('SET', key, value, 'NX', 'PX', ttl)
  if not result then
    return nil -- The key exists.
  elseif not result.ok then
    return nil, true
  end
  return now
end
