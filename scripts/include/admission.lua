-- The rules of a lock: who is alive, who may enter, and how the lock is handed over.
--include store
--include publish

-- Fences and tickets come from one rising sequence that follows the clock.
local function next_stamp(lock)
  lock.last = max(lock.last + 1, lock.now)
  return lock.last
end

-- Messages are published only after the lock has been written. A write can fail, and a message cannot be taken back.
local function notify(lock, entry, text)
  local messages = lock.messages
  messages[#messages + 1] = { to = entry, text = text }
end

-- Returns the head of the queue. There must be one.
local function first_waiter(lock)
  return entry_at(lock, range(lock, '[q', '(r', '1')[1])
end

-- A session without waiters is removed.
local function put_session(lock, client, session)
  local member = session.waiters > 0 and session_member(client, format(DIGITS, session.deadline), session.waiters)
  replace(lock, session.member, member)
  session.member = member
  lock.sessions[client] = member and session
end

local function remove(lock, entry)
  unlink_entry(lock, entry)
  if lock.upgrader == entry.token then
    lock.upgrader = false
  end
  local session = entry.state == WAITING and get_session(lock, entry.client)
  if session then
    session.waiters = session.waiters - 1
    put_session(lock, entry.client, session)
  end
end

-- Returns the entry of a token. If that has expired, it is removed instead.
local function live_entry(lock, token)
  local entry = get_entry(lock, token)
  if not entry or entry.deadline > lock.now then
    return entry
  end
  -- A waiter has no deadline of its own.
  if entry.state == WAITING and session_of(lock, entry) then
    return entry
  end
  remove(lock, entry)
  return false
end

-- Reports whether an entry may be granted now.
local function fits(lock, entry)
  local trailer = entry.mode == PERMITS and get_trailer(lock)
  if not trailer or trailer.capacity_ends <= lock.now then
    return has_room(lock, entry.mode, entry.permits, entry.capacity)
  end
  -- A request that is larger than a set capacity runs alone, or it would block the queue.
  local runs_alone = trailer.capacity > 0 and lock.permits == 0
  return has_room(lock, PERMITS, entry.permits, runs_alone and entry.permits or trailer.capacity)
end

local function put_holder(lock, entry, deadline)
  entry.deadline = deadline
  put_entry(lock, entry)
  lock.changes_soon = lock.changes_soon or deadline < lock.now + HEARTBEAT_INTERVAL
end

-- Makes an entry a holder, for its TTL but no later than the time limit, if that is given.
local function grant(lock, entry, limit)
  entry.state = HOLDING
  entry.stamp = next_stamp(lock)
  entry.fence = entry.stamp
  -- The deadline counts from the clock, because the stamp is ahead of that after the clock has stepped back.
  put_holder(lock, entry, min(lock.now + entry.ttl, limit or lock.now + entry.ttl))
end

-- Reports whether the call may do one more step. If not, the reply asks the client to run the script advance.
local function take_step(lock)
  -- A script blocks the whole server, so it may expire, drop or admit only so many entries.
  -- This is a variable because the model check replaces the line.
  local max_steps = 32
  lock.steps = (lock.steps or 0) + 1
  lock.more = lock.steps > max_steps
  return not lock.more
end

local function announce_grant(lock, entry)
  local stamp = format(DIGITS, entry.stamp)
  local fence = format(DIGITS, entry.fence)
  local deadline = format(DIGITS, entry.deadline)
  notify(lock, entry, grant_message(format(DIGITS, lock.now), stamp, fence, deadline))
end

-- Brings the lock up to date. Expired entries are removed, and waiters are admitted in order for as long as they fit.
local function advance(lock)
  while lock.holders > 0 do
    local holder = first_holder(lock)
    if holder.deadline > lock.now or not take_step(lock) then
      break
    end
    remove(lock, holder)
  end

  if lock.in_grace then
    return -- Holders that the server has lost may still come back.
  end

  -- A reader that waits to upgrade goes before the queue, as soon as it is the only holder.
  if lock.upgrader and lock.holders == 1 and not lock.more then
    local entry = must(get_entry(lock, lock.upgrader))
    unlink_entry(lock, entry)
    entry.mode = EXCLUSIVE
    entry.fence = next_stamp(lock)
    lock.upgrader = false
    put_entry(lock, entry)
    announce_grant(lock, entry)
  end

  while lock.waiters > 0 and not lock.exclusive do
    local head = first_waiter(lock)
    local session = session_of(lock, head)
    if session and not fits(lock, head) then
      lock.blocked_until = session.deadline
      return
    elseif not take_step(lock) then
      return
    end
    remove(lock, head)
    if session then
      -- The waiter may have died, so until it renews, its hold lasts only as long as its session would have.
      grant(lock, head, session.deadline)
      announce_grant(lock, head)
    end
  end
end

-- Returns the next time at which an expiry could let someone in, or 0.
local function next_change(lock)
  local never = math.huge
  local time = lock.blocked_until or never
  local capacity_ends = get_trailer(lock).capacity_ends
  if capacity_ends > lock.now then
    time = min(time, capacity_ends)
  end
  if lock.holders > 0 then
    time = min(time, first_holder(lock).deadline)
  end
  return time < never and time or 0
end

-- Removes expired tombstones and settings, and writes the trailer.
local function write_trailer(lock, trailer)
  if trailer.tombstones_end > 0 then
    local tombstones = range(lock, '[w0', format('(w%016d', lock.now), '8')
    for _, tombstone in ipairs(tombstones) do
      replace(lock, tombstone)
      replace(lock, 'v' .. sub(tombstone, TOKEN_START))
    end
    if #tombstones == 0 and trailer.tombstones_end < lock.now then
      trailer.tombstones_end = 0
      trailer.changed = true
    end
  end
  if trailer.capacity_ends > 0 and trailer.capacity_ends <= lock.now then
    trailer.capacity = 0
    trailer.capacity_ends = 0
    trailer.changed = true
  end
  if trailer.overtaken > 0 and lock.waiters == 0 then
    trailer.overtaken = 0
    trailer.overtaken_at = 0
    trailer.changed = true
  end
  if trailer.changed then
    local is_needed = trailer.tombstones_end + trailer.capacity_ends + trailer.overtaken > 0
    local member = is_needed and format(TRAILER_FORMAT,
      trailer.tombstones_end, trailer.capacity, trailer.capacity_ends, trailer.overtaken, trailer.overtaken_at)
    replace(lock, trailer.member, member)
  end
end

local function write_lock(lock)
  local trailer = get_trailer(lock)
  -- The key stays until the clock has passed its last fence. Otherwise a coarse clock could give that fence again.
  local deadline = max(lock.last + 1, trailer.tombstones_end, trailer.capacity_ends)
  if lock.holders == 0 and lock.waiters == 0 and deadline <= lock.now then
    -- This must be the last command: while its slot migrates, a deleted key cannot be used again.
    if lock.header or lock.changed then
      call('DEL', lock.key)
    end
  elseif lock.changed or trailer.changed then
    write_trailer(lock, trailer)
    replace(lock, lock.header, header_member(lock))
    flush(lock)
    set_expiry(lock, deadline)
  end
end

-- Writes the lock, publishes the messages, and returns the reply.
-- The flag m says that the call ran out of steps, and u that messages cannot reach the client.
local function finish(lock, status, a, b, c, text)
  -- If a hold ends before the next heartbeat, the lock would stay unused until
  -- then. So the next waiter is told when it ends.
  if lock.changes_soon then
    local next_waiter = lock.upgrader and get_entry(lock, lock.upgrader)
    if not next_waiter and lock.waiters > 0 then
      next_waiter = first_waiter(lock)
    end
    if next_waiter then
      notify(lock, next_waiter, format('queued %d 0 0 %d', lock.now, next_change(lock)))
    end
  end
  write_lock(lock)
  for _, message in ipairs(lock.messages) do
    local to = message.to
    local published = publish(lock.key, to.prefix, to.client, to.params, to.token .. ' ' .. message.text)
    -- Only the echo, which has no token, is certain to be for the client that gets this reply.
    if not published and to.token == '' then
      lock.publish_failed = true
    end
  end
  lock.flags = lock.flags .. (lock.more and 'm' or '') .. (lock.publish_failed and 'u' or '')
  return reply(lock, status, a, b, c, text)
end
