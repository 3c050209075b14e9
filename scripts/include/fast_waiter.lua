--include fast

-- Returns the waiter at a place in the queue, '0' for the head, if it is alive.
local function live_waiter(lock, place)
  local member = call('ZRANGEBYLEX', lock.key, '[q', '(r', 'LIMIT', place, '1')[1] or ''
  local params = sub(member, WAITER_PARAMS_START)
  local mode, permits, capacity, ttl, prefix, client = match(params, PARAMS_PATTERN)
  local session = client and find_member(lock.key, 's' .. client .. ' ')
  local session_ends, session_waiters = match(session or '', SESSION_PATTERN)
  if not session_ends or session_ends <= lock.now_text then
    return nil
  end
  return {
    member = member,
    params = params,
    mode = mode,
    permits = tonumber(permits),
    capacity = tonumber(capacity),
    ttl = ttl,
    prefix = prefix,
    client = client,
    session = session,
    session_ends = session_ends,
    session_waiters = tonumber(session_waiters),
  }
end

-- Returns the waiter at a place in the queue if it is alive and cannot enter.
local function blocked_waiter(lock, place)
  local waiter = live_waiter(lock, place)
  return waiter and not has_room(lock, waiter.mode, waiter.permits, waiter.capacity) and waiter
end
