--include format

-- The fast path of a release without a tombstone or a minimum hold, for a key
-- whose type is string. Returns the reply, or nil if the general path must run.
local function thin_release(key, now, token, fence)
  local value = redis.pcall('GET', key)
  -- This compares text, which is faster than matching THIN_PATTERN.
  local own_start = THIN_START .. token
  if type(value) ~= 'string' or sub(value, 1, #own_start) ~= own_start then
    return nil
  end
  -- A key must stay until the clock has passed its last fence, or that fence could be given again.
  if fence >= now or tonumber(sub(value, THIN_STAMP_START, THIN_STAMP_END)) >= now then
    return nil
  end
  call('DEL', key)
  return 'done'
end
