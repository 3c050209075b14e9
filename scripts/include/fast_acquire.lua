--include fast

-- The fast path of an acquire on a simple lock. acquire.lua explains the arguments.
--
-- If the lock can be granted at once, it returns the reply, and the caller must then call write_holders.
-- If the request has to wait, it returns nil and the request's client. If the engine must decide, it returns nothing.
local function fast_acquire(lock, token, params, ttl)
  -- The engine handles a repeat, a second token of one Majority, and a token with a tombstone.
  local key = lock.key
  if lock.header then
    local token_prefix = sub(token, 1, TOKEN_PREFIX_LENGTH)
    if call('ZLEXCOUNT', key, '[t' .. token_prefix, '(t' .. token_prefix .. '~') > 0 then
      return nil
    end
  end
  if lock.tombstones_end > 0 and find_member(key, 'v' .. token) then
    return nil
  end

  local mode, permits, capacity, _, _, client = match(params, PARAMS_PATTERN)
  permits = tonumber(permits)
  if lock.waiters > 0 or not has_room(lock, mode, permits, tonumber(capacity)) then
    return nil, client
  end

  local now = lock.now
  local deadline = format(DIGITS, now + ttl * 1000)
  local reply = now
  local stamp = lock.now_text
  if lock.last < now then
    lock.last = now
  else
    -- An earlier call of the same batch has had this time as its stamp.
    lock.last = lock.last + 1
    stamp = format(DIGITS, lock.last)
    reply = 'held - ' .. lock.now_text .. ' ' .. stamp .. ' ' .. stamp .. ' ' .. deadline
  end
  local member = holder_member(deadline, token, HOLDING, stamp, stamp, '0', params)
  lock.exclusive = mode == EXCLUSIVE
  lock.holders = lock.holders + 1
  lock.permits = lock.permits + permits
  lock.first_holder_member = lock.holders == 1 and member

  local added = lock.added
  if added then
    local count = #added
    added[count + 1] = '0'
    added[count + 2] = member
    added[count + 3] = '0'
    added[count + 4] = pointer_to(member)
  else
    lock.added = { '0', member, '0', pointer_to(member) }
    lock.removed = {}
  end
  return reply
end
