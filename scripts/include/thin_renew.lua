--include format
--include renewal
--include office
--include announce

-- The fast path of a renewal that keeps the mode and the counters, and leaves no tombstone, for a key whose
-- type is string. renew.lua explains the arguments. Returns the reply, or nil if the general path must run.
local function thin_renew(key, now, token, extension, stamp, start, max_hold, office_notes, channel, sharded)
  local value = redis.pcall('GET', key)
  if type(value) ~= 'string' then
    return nil
  end
  local holder, stamp_text, deadline_text, params = match(value, THIN_PATTERN)
  if holder ~= token then
    return nil
  end
  local granted = tonumber(stamp_text)
  local deadline = tonumber(deadline_text)
  local is_other_grant = stamp > 0 and stamp ~= granted
  if is_other_grant or deadline <= now then
    return nil
  end

  -- The TTL is 0 here, because a thin lock got its full TTL with its grant.
  deadline = renewed_deadline(now, deadline, start > 0 and start or granted, 0, extension, max_hold)
  local new_params, is_news = with_office(params, office_notes)
  local new_value = THIN_START .. token .. format(THIN_TIMES_FORMAT, granted, deadline) .. new_params
  local milliseconds = format('%d', math.ceil((deadline - now) / 1000))
  if not redis.pcall('SET', key, new_value, 'PX', milliseconds).ok then
    return nil
  end
  if is_news then
    announce(channel, sharded)
  end
  return format(REPLY_FORMAT, 'held', NO_FLAGS, now, granted, granted, deadline)
end
