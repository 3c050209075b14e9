-- What include/fast and the engine have in common. Each keeps a table, called lock, with the key, the time
-- and the fields of the header.
--include format

-- Copies the fields of the header into lock. It returns nothing if the member is no header.
local function read_header(lock, member)
  local last, exclusive, holders, permits, waiters, upgrader = match(member, HEADER_PATTERN)
  if last then
    lock.header = member
    lock.last = tonumber(last)
    lock.exclusive = exclusive == '1'
    lock.holders = tonumber(holders)
    lock.permits = tonumber(permits)
    lock.waiters = tonumber(waiters)
    lock.upgrader = upgrader ~= '' and upgrader
    return true
  end
end

local function header_member(lock)
  return format(HEADER_FORMAT, lock.last, lock.exclusive and '1' or '0',
    lock.holders, lock.permits, lock.waiters, lock.upgrader or '')
end

-- The functions that build members take times as text. Formatting a number costs half as much as
-- a command, so a caller formats each time once.
local function holder_member(deadline, token, state, stamp, fence, sequence, params)
  return 'd' .. deadline .. token .. ' ' .. state .. ' ' .. stamp .. ' ' .. fence .. ' ' .. sequence .. ' ' .. params
end

-- The field that is 0 here is no longer used.
local function session_member(client, deadline, waiters)
  return 's' .. client .. ' ' .. deadline .. format(' 0 %d', waiters)
end

-- Returns what follows the token in the message about a grant.
local function grant_message(now_text, stamp, fence, deadline)
  return 'held ' .. now_text .. ' ' .. stamp .. ' ' .. fence .. ' ' .. deadline
end

-- Returns the pointer to the member of an entry.
local function pointer_to(member)
  return 't' .. sub(member, TOKEN_START, TOKEN_END) .. ' ' .. sub(member, 1, TIME_END)
end

-- The rule of admission, for every kind of lock.
local function has_room(lock, mode, permits, capacity)
  if lock.exclusive or lock.upgrader then
    return false
  elseif mode == EXCLUSIVE then
    return lock.holders == 0
  end
  return mode ~= PERMITS or lock.permits + permits <= capacity
end

-- Reports whether a lock may have a hold that is not released. It looks at no more than 32.
local function may_be_held(lock)
  local latest = call('ZREVRANGEBYLEX', lock.key, '(d:', '[d', 'LIMIT', '0', '32')
  for _, member in ipairs(latest) do
    if sub(member, TOKEN_END + 2, TOKEN_END + 2) == HOLDING then
      return true
    end
  end
  return lock.holders > #latest
end

-- Makes the key last until the time deadline, and for as long as its holders and waiters can.
local function set_expiry(lock, deadline)
  if lock.waiters > 0 then
    deadline = math.max(deadline, lock.now + SESSION_TTL)
  end
  if lock.holders > 0 then
    -- Holders sort by deadline, so the last one lasts longest. In ASCII, ':' follows the digits.
    local latest = lock.holders == 1 and lock.first_holder_member
    latest = latest or call('ZREVRANGEBYLEX', lock.key, '(d:', '[d', 'LIMIT', '0', '1')[1]
    local latest_deadline = latest and tonumber(sub(latest, 2, TIME_END))
    deadline = math.max(deadline, latest_deadline or error('interlock: damaged lock'))
    -- A volatile-* policy evicts only keys with an expiry. If every hold is released, the key needs one, since no later call may come.
    if lock.keeps_key and may_be_held(lock) and type(redis.pcall('PERSIST', lock.key)) == 'number' then
      return
    end
  end
  call('PEXPIRE', lock.key, format('%d', math.ceil((deadline - lock.now) / 1000)))
end
