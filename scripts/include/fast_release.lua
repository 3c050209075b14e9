-- The fast path of release. It uses its arguments.
--include fast

-- Returns the member of the token's hold, and its permits.
local function find_hold(lock)
  local member = lock.first_holder_member
  if member and sub(member, TOKEN_START, TOKEN_END) ~= token then
    local pointer = find_member('t' .. token)
    member = pointer and find_member(sub(pointer, -TIME_END) .. token)
  end
  local state, _, _, _, params_start = match(member or '', ENTRY_PATTERN, TOKEN_END + 1)
  if state == HOLDING then
    local _, permits = match(member, PARAMS_PATTERN, params_start)
    return permits and member, tonumber(permits)
  end
end

-- Reports whether the waiter at a place in the queue is alive and has to wait.
local function is_blocked(lock, place)
  local waiter = live_waiter(place)
  return waiter and not has_room(lock, waiter.mode, waiter.permits, waiter.capacity)
end

-- Gives the lock to the head of the queue in place of the holder. If it has done so, it returns the message.
local function hand_over(lock, holder, head)
  local deadline = math.min(now + head.ttl * 1000, tonumber(head.session_ends))
  local deadline_text, next_token = format(DIGITS, deadline), sub(head.member, TOKEN_START, TOKEN_END)
  local member = add_holder(lock, next_token, head.params, head.mode, head.permits, deadline_text)
  lock.waiters = lock.waiters - 1
  -- After a hold that ends so soon, the engine tells the next waiter when that will be.
  if deadline < now + HEARTBEAT_INTERVAL or lock.waiters > 0 and not lock.exclusive and not is_blocked(lock, '1') then
    return
  end
  local header = header_member(lock)
  local session = head.session_waiters > 1
    and session_member(head.client, head.session_ends, head.session_first, head.session_waiters - 1)
  local added = redis.pcall('ZADD', key, '0', header, '0', session or header, '0', member, '0', pointer_to(member))
  if type(added) == 'table' then
    return -- Memory is full. The engine handles that.
  end
  call('ZREM', key, lock.header, holder, pointer_to(holder), head.member, pointer_to(head.member), head.session)
  return next_token .. ' ' .. grant_message(now_text, now_text, deadline_text)
end

local function release(lock, tombstones_end, third_member)
  local holder, permits = find_hold(lock)
  if not holder then
    return
  end
  lock.last, lock.exclusive, lock.first_holder_member = math.max(lock.last, fence), false, false
  lock.holders, lock.permits = lock.holders - 1, lock.permits - permits
  if lock.holders == 0 and lock.waiters == 0 and tombstones_end == 0 then
    call('DEL', key)
    return true
  end
  local head = lock.waiters > 0 and live_waiter('0', lock.holders == 0 and third_member)
  local message
  if head and has_room(lock, head.mode, head.permits, head.capacity) then
    message = hand_over(lock, holder, head)
    if not message then
      return
    end
  elseif lock.waiters > 0 and not head then
    return -- The head is dead.
  else
    if type(redis.pcall('ZADD', key, '0', header_member(lock))) == 'table' then
      return -- Memory is full.
    end
    call('ZREM', key, lock.header, holder, pointer_to(holder))
  end
  set_expiry(lock, tombstones_end)
  if message then
    publish(head.prefix, head.client, head.params, message)
  end
  return true
end
