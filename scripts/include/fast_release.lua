--include fast

-- Returns the member of the token's hold, and its permits.
local function find_hold(lock, token)
  local member = lock.first_holder_member
  if member and sub(member, TOKEN_START, TOKEN_END) ~= token then
    local pointer = find_member(lock.key, 't' .. token)
    member = pointer and find_member(lock.key, sub(pointer, -TIME_END) .. token)
  end
  local state, _, _, _, params_start = match(member or '', ENTRY_PATTERN, TOKEN_END + 1)
  if state == HOLDING then
    local _, permits = match(member, PARAMS_PATTERN, params_start)
    return permits and member, tonumber(permits)
  end
end

-- Reports whether the waiter at a place in the queue is alive and has to wait.
local function is_blocked(lock, place)
  local waiter = live_waiter(lock, place)
  return waiter and not has_room(lock, waiter.mode, waiter.permits, waiter.capacity)
end

-- Gives the lock to the head of the queue in place of the holder. If it has done so, it returns the message.
local function hand_over(lock, holder, head)
  -- The waiter may have died, so until it renews, its hold lasts only as long as its session would have.
  local deadline = math.min(lock.now + head.ttl * 1000, tonumber(head.session_ends))
  local deadline_text = format(DIGITS, deadline)
  local next_token = sub(head.member, TOKEN_START, TOKEN_END)
  local member = add_holder(lock, next_token, head.params, head.mode, head.permits, deadline_text)
  lock.waiters = lock.waiters - 1
  -- After a hold that ends so soon, the engine tells the next waiter when that will be.
  if deadline < lock.now + HEARTBEAT_INTERVAL then
    return nil
  end
  -- If the next waiter is dead or fits too, there is more than one waiter to serve.
  if lock.waiters > 0 and not lock.exclusive and not is_blocked(lock, '1') then
    return nil
  end
  local header = header_member(lock)
  local session = head.session_waiters > 1 and session_member(head.client, head.session_ends, head.session_waiters - 1)
  -- If the session ends with this waiter, the header is given twice, which adds it once.
  local added = redis.pcall('ZADD', lock.key, '0', header, '0', session or header, '0', member, '0', pointer_to(member))
  if type(added) == 'table' then
    return -- Memory is full. The engine handles that.
  end
  call('ZREM', lock.key, lock.header, holder, pointer_to(holder), head.member, pointer_to(head.member), head.session)
  return next_token .. ' ' .. grant_message(lock.now_text, lock.now_text, lock.now_text, deadline_text)
end

-- The fast path of a release without a tombstone or a minimum hold, for a key
-- whose type is zset. Returns the reply, or nil if the general path must run.
local function fast_release(key, now, now_text, token, fence, keeps_key)
  -- A key must stay until the clock has passed its last fence, or that fence could be given again.
  local lock = fence < now and read_simple_lock(key, 'zset', now, now_text, keeps_key)
  if not lock then
    return nil
  end
  local holder, permits = find_hold(lock, token)
  if not holder then
    return nil
  end
  lock.last = math.max(lock.last, fence)
  lock.exclusive = false
  lock.first_holder_member = false
  lock.holders = lock.holders - 1
  lock.permits = lock.permits - permits
  if lock.holders == 0 and lock.waiters == 0 and lock.tombstones_end == 0 then
    call('DEL', key)
    return 'done'
  end

  local head
  if lock.waiters > 0 then
    -- After the header and a lone holder, the third member is the head of the queue.
    head = live_waiter(lock, '0', lock.holders == 0 and lock.third_member)
    if not head then
      return nil -- The head is dead.
    end
  end
  local message
  if head and has_room(lock, head.mode, head.permits, head.capacity) then
    message = hand_over(lock, holder, head)
    if not message then
      return nil
    end
  else
    if type(redis.pcall('ZADD', key, '0', header_member(lock))) == 'table' then
      return nil -- Memory is full.
    end
    call('ZREM', key, lock.header, holder, pointer_to(holder))
  end
  set_expiry(lock, lock.tombstones_end)
  if message then
    publish(key, head.prefix, head.client, head.params, message)
  end
  return 'done'
end
