-- The rules of a lock: who is alive, who may enter, and how the lock is handed over.
--include store

-- Fences and tickets come from one rising sequence that follows the clock.
local function next_stamp()
  lock.last = max(lock.last + 1, now)
  return lock.last
end

-- Messages are published only after the lock has been written. A write can fail, and a message cannot be taken back.
local function notify(entry, text)
  local messages = lock.messages
  messages[#messages + 1] = { to = entry, text = text }
end

-- Returns the head of the queue. There must be one.
local function first_waiter()
  return entry_at(range('[q', '(r', '1')[1])
end

-- A session without waiters is removed.
local function put_session(client, session)
  local member = session.waiters > 0
    and session_member(client, format(DIGITS, session.deadline), format(DIGITS, session.first), session.waiters)
  replace(session.member, member)
  session.member = member
  lock.sessions[client] = member and session
end

local function remove(entry)
  unlink_entry(entry)
  if lock.upgrader == entry.token then
    lock.upgrader = false
  end
  local session = entry.state == WAITING and get_session(entry.client)
  if session and entry.stamp >= session.first then
    session.waiters = session.waiters - 1
    put_session(entry.client, session)
  end
end

-- Returns the entry of a token. If that has expired, it is removed instead.
local function live_entry(token)
  local entry = get_entry(token)
  if entry and not (entry.deadline > now or entry.state == WAITING and session_of(entry)) then
    remove(entry)
    return false
  end
  return entry
end

-- Reports whether an entry may be granted now.
local function fits(entry)
  local trailer = entry.mode == PERMITS and get_trailer()
  if not trailer or trailer.capacity_ends <= now then
    return has_room(lock, entry.mode, entry.permits, entry.capacity)
  end
  -- A request that is larger than a set capacity runs alone, or it would block the queue.
  local runs_alone = trailer.capacity > 0 and lock.permits == 0
  return has_room(lock, PERMITS, entry.permits, runs_alone and entry.permits or trailer.capacity)
end

local function put_holder(entry, deadline)
  entry.deadline = deadline
  put_entry(entry)
  lock.changes_soon = lock.changes_soon or deadline < now + HEARTBEAT_INTERVAL
end

local function grant(entry, limit)
  entry.state, entry.stamp = HOLDING, next_stamp()
  entry.fence = entry.stamp
  -- The deadline counts from the clock, because the stamp is ahead of that after the clock has stepped back.
  put_holder(entry, min(now + entry.ttl, limit or now + entry.ttl))
end

-- Reports whether the call may do one more step. If not, the reply asks the client to run the script advance.
local function take_step()
  lock.steps = (lock.steps or 0) + 1
  lock.more = lock.steps > MAX_STEPS
  return not lock.more
end

local function announce_grant(entry)
  notify(entry, grant_message(format(DIGITS, entry.stamp), format(DIGITS, entry.fence), format(DIGITS, entry.deadline)))
end

-- Brings the lock up to date. Expired entries are removed, and waiters are admitted in order for as long as they fit.
local function advance()
  while lock.holders > 0 do
    local holder = first_holder()
    if holder.deadline > now or not take_step() then
      break
    end
    remove(holder)
  end

  if lock.upgrader and lock.holders == 1 and not lock.more then
    local entry = must(get_entry(lock.upgrader))
    unlink_entry(entry)
    entry.mode, entry.fence, lock.upgrader = EXCLUSIVE, next_stamp(), false
    put_entry(entry)
    announce_grant(entry)
  end

  while lock.waiters > 0 and not lock.exclusive do
    local head = first_waiter()
    local session = session_of(head)
    if session and not fits(head) then
      lock.blocked_until = session.deadline
      return
    elseif not take_step() then
      return
    end
    remove(head)
    if session then
      -- The waiter may have died, so until it renews, its hold lasts only as long as its session would have.
      grant(head, session.deadline)
      announce_grant(head)
    end
  end
end

-- Returns the next time at which an expiry could let someone in, or 0.
local function next_change()
  local never, capacity_ends = math.huge, get_trailer().capacity_ends
  local time = min(lock.holders > 0 and first_holder().deadline or never, lock.blocked_until or never,
    capacity_ends > now and capacity_ends or never)
  return time < never and time or 0
end

-- Removes expired tombstones and settings, and writes the trailer.
local function write_trailer(trailer)
  if trailer.tombstones_end > 0 then
    local tombstones = range('[w0', format('(w%016d', now), '8')
    for _, tombstone in ipairs(tombstones) do
      replace(tombstone)
      replace('v' .. sub(tombstone, TOKEN_START))
    end
    if #tombstones == 0 and trailer.tombstones_end < now then
      trailer.tombstones_end, trailer.changed = 0, true
    end
  end
  if trailer.capacity_ends > 0 and trailer.capacity_ends <= now then
    trailer.capacity, trailer.capacity_ends, trailer.changed = 0, 0, true
  end
  if trailer.overtaken > 0 and lock.waiters == 0 then
    trailer.overtaken, trailer.overtaken_at, trailer.changed = 0, 0, true
  end
  if trailer.changed then
    replace(trailer.member, trailer.tombstones_end + trailer.capacity_ends + trailer.overtaken > 0
      and format(TRAILER_FORMAT, trailer.tombstones_end, trailer.capacity, trailer.capacity_ends,
        trailer.overtaken, trailer.overtaken_at))
  end
end

local function write_lock()
  local trailer = get_trailer()
  -- The key stays until the clock has passed its last fence. Otherwise a coarse clock could give that fence again.
  local deadline = max(lock.last + 1, trailer.tombstones_end, trailer.capacity_ends)
  if lock.holders == 0 and lock.waiters == 0 and deadline <= now then
    -- This must be the last command: while its slot migrates, a deleted key cannot be used again.
    if lock.header or lock.changed then
      call('DEL', key)
    end
  elseif lock.changed or trailer.changed then
    write_trailer(trailer)
    replace(lock.header, header_member(lock))
    flush()
    set_expiry(lock, deadline)
  end
end

-- Writes the lock, publishes the messages, and returns the reply.
-- The flag m says that the call ran out of steps, and u that messages cannot reach the client.
local function finish(status, a, b, c, text)
  -- If a hold ends before the next heartbeat, the lock would stay unused until
  -- then. So the next waiter is told when it ends.
  local next_waiter = lock.changes_soon
    and (lock.upgrader and get_entry(lock.upgrader) or lock.waiters > 0 and first_waiter())
  if next_waiter then
    notify(next_waiter, format('queued %d 0 0 %d', now, next_change()))
  end
  write_lock()
  for _, message in ipairs(lock.messages) do
    local to = message.to
    if not publish(to.prefix, to.client, to.params, to.token .. ' ' .. message.text) and to.token == '' then
      lock.publish_failed = true
    end
  end
  flags = flags .. (lock.more and 'm' or '') .. (lock.publish_failed and 'u' or '')
  return reply(status, a, b, c, text)
end
