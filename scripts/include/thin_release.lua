--include format

-- The fast path of a release without a tombstone or a minimum hold, for a key
-- whose type is string. Returns the reply, or nil if the general path must run.
local function thin_release(key, now, token, fence)
  local value = redis.pcall('GET', key)
  if type(value) ~= 'string' then
    return nil
  end
  local holder, stamp = match(value, THIN_HOLDER_PATTERN)
  -- A key must stay until the clock has passed its last fence, or that fence could be given again.
  if holder ~= token or fence >= now or tonumber(stamp) >= now then
    return nil
  end
  call('DEL', key)
  return 'done'
end
