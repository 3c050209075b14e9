--include fast_release
--include fast_waiter
--include publish

-- The fast path of a release without a tombstone or a minimum hold, on a simple lock that has several holders, or whose first
-- waiter asks for a read or for permits. It grants the lock to that waiter if it fits. Returns the reply, or nil if the engine must run.
local function fast_hand_over(lock, token, fence)
  local key = lock.key
  local holder, holder_pointer = take_holder(lock, token, fence)
  local head = holder and live_waiter(lock, '0')
  if not head then
    return nil
  end
  if not has_room(lock, head.mode, head.permits, head.capacity) then
    lock.added = {}
    lock.removed = { holder, holder_pointer }
    return write_holders(lock) and 'done'
  end

  -- The waiter may have died, so until it renews, its hold lasts only as long as its session would have.
  local now = lock.now
  local now_text = lock.now_text
  local deadline = head.session_ends + 0
  local deadline_text = head.session_ends
  if now + head.ttl * 1000 < deadline then
    deadline = now + head.ttl * 1000
    deadline_text = format(DIGITS, deadline)
  end
  -- After a hold that ends so soon, the engine tells the next waiter when that will be.
  if deadline < now + HEARTBEAT_INTERVAL then
    return nil
  end
  local next_token = sub(head.member, TOKEN_START, TOKEN_END)
  local member = holder_member(deadline_text, next_token, HOLDING, now_text, now_text, '0', head.params)
  lock.last = now
  lock.exclusive = head.mode == EXCLUSIVE
  lock.holders = lock.holders + 1
  lock.permits = lock.permits + head.permits
  lock.waiters = lock.waiters - 1
  lock.first_holder_member = lock.holders == 1 and member

  -- The engine must remove the next waiter if that is dead, or admit it if it fits too.
  if lock.waiters > 0 and not blocked_waiter(lock, '1') then
    return nil
  end

  local header = header_member(lock)
  local session = head.session_waiters > 1 and session_member(head.client, head.session_ends, head.session_waiters - 1)
  -- If the session ends with this waiter, the header is given twice, which adds it once.
  if type(redis.pcall('ZADD', key, '0', header, '0', session or header, '0', member, '0', pointer_to(member))) == 'table' then
    return nil -- Memory is full.
  end
  call('ZREM', key, lock.header, holder, holder_pointer, head.member, pointer_to(head.member), head.session)
  set_expiry(lock, lock.tombstones_end)
  local message = next_token .. ' ' .. grant_message(now_text, now_text, now_text, deadline_text)
  publish(key, head.prefix, head.client, head.params, message)
  return 'done'
end
