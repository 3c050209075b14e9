-- The fast paths of acquire. They use its arguments.
--include fast

-- Joins the queue behind everybody else.
local function join(lock, client, tombstones_end)
  local holder = lock.first_holder_member or ''
  local state, _, _, _, params_start = match(holder, ENTRY_PATTERN, TOKEN_END + 1)
  if state ~= HOLDING or lock.waiters >= limit or echo or ticket > 0 or head_start > 0 or #key ~= key_length then
    return
  end
  local next_change = sub(holder, 2, TIME_END)
  if lock.waiters > 0 and not lock.exclusive then
    local head = live_waiter('0')
    if not head or has_room(lock, head.mode, head.permits, head.capacity) then
      return
    end
    next_change = head.session_ends < next_change and head.session_ends or next_change
  end
  local _, _, _, _, _, _, owner = match(holder, PARAMS_PATTERN, params_start)
  local session, first, count = find_member('s' .. client .. ' '), now_text, 0
  if session then
    _, first, count = match(session, SESSION_PATTERN)
  end
  if not owner or not first then
    return -- The engine reports the damage.
  end
  local member, session_ends = waiter_member(now_text, token, params), format(DIGITS, now + SESSION_TTL)
  lock.last, lock.waiters = now, lock.waiters + 1
  call('ZADD', key, '0', header_member(lock), '0', member, '0', pointer_to(member),
    '0', session_member(client, session_ends, first, tonumber(count) + 1))
  call('ZREM', key, lock.header, session or '')
  if next_change < session_ends then
    set_expiry(lock, tombstones_end)
  end
  return 'queued ' .. flags .. ' ' .. now_text .. ' ' .. now_text .. ' ' .. next_change
    .. format(' %d ', lock.waiters) .. owner
end

local function acquire(lock, tombstones_end)
  -- The engine handles a repeat, a second token of one Majority, and a token with a tombstone.
  local has_entry = lock.header and call('ZLEXCOUNT', key, '[t' .. token_prefix, '(t' .. token_prefix .. '~') > 0
  if has_entry or (tombstones_end > 0 and find_member('v' .. token)) then
    return
  end
  local mode, permits, capacity, _, _, client = match(params, PARAMS_PATTERN)
  permits = tonumber(permits)
  if lock.waiters > 0 or not has_room(lock, mode, permits, tonumber(capacity)) then
    return join(lock, client, tombstones_end)
  end
  local member = add_holder(lock, token, params, mode, permits, format(DIGITS, now + ttl * 1000))
  call('ZADD', key, '0', header_member(lock), '0', member, '0', pointer_to(member))
  if lock.header then
    call('ZREM', key, lock.header)
    set_expiry(lock, tombstones_end)
  else
    call('PEXPIRE', key, ttl)
  end
  return now
end
