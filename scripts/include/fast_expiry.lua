--include format

-- Does what set_expiry in include/common does, for a lock with a hold that is not released.
-- The key lasts until the time deadline, and at least as long as a session that begins now.
local function set_expiry_while_held(key, now, deadline, keeps_key)
  if keeps_key and type(redis.pcall('PERSIST', key)) == 'number' then
    return
  end
  if deadline > now + SESSION_TTL then
    call('PEXPIRE', key, format('%d', math.ceil((deadline - now) / 1000)))
  else
    call('PEXPIRE', key, SESSION_MILLISECONDS)
  end
end
