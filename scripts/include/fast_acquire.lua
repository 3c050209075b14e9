--include fast

-- Reports whether a lock has an entry whose token begins as this one does.
local function has_token_prefix(lock, token)
  local prefix = sub(token, 1, TOKEN_PREFIX_LENGTH)
  if lock.by_prefix then
    return lock.by_prefix[prefix]
  end
  return lock.header and call('ZLEXCOUNT', lock.key, '[t' .. prefix, '(t' .. prefix .. '~') > 0
end

-- Returns what the fast path needs of a request's params. The calls of a batch can share it.
local function parse_request(now, ttl, params)
  local mode, permits, capacity = match(params, PARAMS_PATTERN)
  return {
    params = params,
    mode = mode,
    permits = tonumber(permits),
    capacity = tonumber(capacity),
    deadline = now + ttl * 1000,
    deadline_text = false, -- A request that has to wait does not need it.
  }
end

-- The fast path of an acquire on a simple lock.
--
-- If the lock can be granted at once, it returns the reply, and the caller must then call write_holders.
-- If the request has to wait, it returns nil and true. If the engine must decide, it returns nothing.
local function fast_acquire(lock, token, request)
  -- The engine handles a repeat, a second token of one Majority, and a token with a tombstone.
  if has_token_prefix(lock, token) then
    return nil
  end
  if lock.tombstones_end > 0 and find_member(lock.key, 'v' .. token) then
    return nil
  end

  if lock.waiters > 0 or not has_room(lock, request.mode, request.permits, request.capacity) then
    return nil, true
  end

  local now = lock.now
  request.deadline_text = request.deadline_text or format(DIGITS, request.deadline)
  local deadline = request.deadline_text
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
  local member = holder_member(deadline, token, HOLDING, stamp, stamp, '0', request.params)
  lock.exclusive = request.mode == EXCLUSIVE
  lock.holders = lock.holders + 1
  lock.permits = lock.permits + request.permits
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
