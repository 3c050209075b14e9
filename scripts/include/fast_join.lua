--include fast_waiter

-- Joins the queue behind everybody else. Returns the reply, or nil if the engine must run.
local function join_queue(lock, token, params, client)
  local key = lock.key
  local now_text = lock.now_text
  local holder = lock.first_holder_member or ''
  local state, _, _, _, params_start = match(holder, ENTRY_PATTERN, TOKEN_END + 1)
  if state ~= HOLDING then
    return nil
  end
  local next_change = sub(holder, 2, TIME_END)
  -- Behind an exclusive holder nobody can enter. Otherwise the head must be alive and unable
  -- to enter, and the end of its session is another time at which the queue could move.
  if lock.waiters > 0 and not lock.exclusive then
    local head = live_waiter(lock, '0')
    if not head or has_room(lock, head.mode, head.permits, head.capacity) then
      return nil
    end
    if head.session_ends < next_change then
      next_change = head.session_ends
    end
  end
  local _, _, _, _, _, _, owner = match(holder, PARAMS_PATTERN, params_start)
  local session = find_member(key, 's' .. client .. ' ')
  local session_waiters = 0
  if session then
    _, session_waiters = match(session, SESSION_PATTERN)
  end
  if not owner or not session_waiters then
    return nil -- The engine reports the damage.
  end

  local member = waiter_member(now_text, token, params)
  local session_ends = format(DIGITS, lock.now + SESSION_TTL)
  local new_session = session_member(client, session_ends, tonumber(session_waiters) + 1)
  lock.last = lock.now
  lock.waiters = lock.waiters + 1
  call('ZADD', key, '0', header_member(lock), '0', member, '0', pointer_to(member), '0', new_session)
  call('ZREM', key, lock.header, session or '')
  -- The key already lasts as long as its holders, which is usually longer than the session.
  if next_change < session_ends then
    set_expiry(lock, lock.tombstones_end)
  end
  return 'queued - ' .. now_text .. ' ' .. now_text .. ' ' .. next_change .. format(' %d ', lock.waiters) .. owner
end
