-- The fast paths of acquire. They use its arguments.
--include fast

-- Returns the result of a Once that is on record.
local function read_result(lock)
  local holder = lock.exclusive and lock.waiters == 0 and lock.first_holder_member
  local member = holder and match(holder, ENTRY_PATTERN, TOKEN_END + 1) == RELEASED
    and string.find(holder, DONE_NOTE, 1, true) and not string.find(holder, token_prefix, 1, true) and find_member('x')
  if member and (max_text == 0 or #member - TIME_END <= max_text) then
    return format(REPLY_FORMAT, 'record', flags, now, 0, 0, 0) .. sub(member, TIME_END + 1)
  end
end

-- Joins the queue behind everybody else.
local function join(lock, client, tombstones_end)
  local holder = lock.first_holder_member or ''
  local state, _, _, _, params_start = match(holder, ENTRY_PATTERN, TOKEN_END + 1)
  if state ~= HOLDING or lock.waiters >= limit or echo or ticket > 0 or head_start > 0 or #key ~= key_length then
    return
  end
  local next_change = tonumber(sub(holder, 2, TIME_END))
  if lock.waiters > 0 and not lock.exclusive then
    local head = live_waiter('0')
    if not head or has_room(lock, head.mode, head.permits, head.capacity) then
      return
    end
    next_change = math.min(next_change, head.session_ends)
  end
  local _, _, _, _, _, _, owner = match(holder, PARAMS_PATTERN, params_start)
  local session, first, count = find_member('s' .. client .. ' '), now, 0
  if session then
    _, first, count = match(session, SESSION_PATTERN)
  end
  if not owner or not first then
    return -- The engine reports the damage.
  end
  local member = format(WAITER_FORMAT, now, token, params)
  lock.last, lock.waiters = now, lock.waiters + 1
  call('ZADD', key, '0', header_member(lock), '0', member, '0', pointer_to(member),
    '0', format(SESSION_FORMAT, client, now + SESSION_TTL, tonumber(first), tonumber(count) + 1))
  call('ZREM', key, lock.header, session or '')
  set_expiry(lock, tombstones_end)
  return format(REPLY_FORMAT, 'queued', flags, now, now, next_change, lock.waiters) .. owner
end

local function acquire(lock)
  local result = once and read_result(lock)
  if result or once and since > 0 then
    return result
  end
  -- The engine handles a repeat, a token with a tombstone, and a second token of one Majority.
  local tombstones_end = read_trailer(lock)
  if not tombstones_end or tombstones_end > 0 and find_member('v' .. token)
    or lock.header and find_member('t' .. token_prefix) then
    return
  end
  local mode, permits, capacity, _, _, client = match(params, PARAMS_PATTERN)
  if lock.waiters > 0 or not has_room(lock, mode, tonumber(permits), tonumber(capacity)) then
    return join(lock, client, tombstones_end)
  end
  local deadline = now + tonumber(ttl) * 1000
  local member = add_holder(lock, token, params, tonumber(permits), deadline)
  call('ZADD', key, '0', header_member(lock), '0', member, '0', pointer_to(member))
  if lock.header then
    call('ZREM', key, lock.header)
  end
  set_expiry(lock, tombstones_end)
  return format(REPLY_FORMAT, 'held', flags, now, now, now, deadline)
end
