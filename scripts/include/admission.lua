-- Who is alive, who may enter, the hand-over, and the end of a call that writes.
--include store

local PERMITS = 'p'
local HEARTBEAT = 1000000
-- How many entries one call may expire, drop or admit, since it blocks the whole server.
local STEPS = 32

local min = math.min

-- Fences and tickets come from one rising sequence that follows the clock.
local function next_stamp()
  lock.last = max(lock.last + 1, now)
  return lock.last
end

-- Messages wait until the lock is written, because a refused write takes nothing back.
local function notify(entry, text)
  local messages = lock.messages or {}
  lock.messages = messages
  messages[#messages + 1] = sub(key, 1, tonumber(entry.prefix)) .. entry.client
  messages[#messages + 1] = entry.token .. ' ' .. text
end

-- Returns the head of the queue. There must be one.
local function first_waiter()
  return entry_at(range('[q', '(r', '1')[1])
end

-- A session without waiters is removed.
local function put_session(client, session)
  local member = session.waiters > 0
    and format('s%s %016d %016d %d', client, session.deadline, session.first, session.waiters)
  replace(session.member, member)
  session.member = member
  lock.sessions[client] = member and session
end

local function remove(entry)
  take_entry(entry)
  if lock.upgrader == entry.token then
    lock.upgrader = false
  end
  local session = entry.state == WAITING and get_session(entry.client)
  if session and entry.stamp >= session.first then
    session.waiters = session.waiters - 1
    put_session(entry.client, session)
  end
end

-- Returns the entry of a token, unless it is dead: then it is removed.
local function live_entry(token)
  local entry = get_entry(token)
  if entry and not (entry.deadline > now or entry.state == WAITING and session_of(entry)) then
    remove(entry)
    return false
  end
  return entry
end

-- The rule of admission, for every kind of lock.
local function fits(entry)
  if lock.exclusive or lock.upgrader then
    return false
  elseif entry.mode == EXCLUSIVE then
    return lock.holders == 0
  elseif entry.mode ~= PERMITS then
    return true
  end
  local trailer = get_trailer()
  if trailer.capacity_ends <= now then
    return lock.permits + entry.permits <= entry.capacity
  end
  -- A request that is larger than a set capacity runs alone, or it would block the queue.
  return trailer.capacity > 0 and (lock.permits == 0 or lock.permits + entry.permits <= trailer.capacity)
end

local function put_holder(entry, deadline)
  entry.deadline = deadline
  put_entry(entry)
  lock.brief = lock.brief or deadline < now + HEARTBEAT
end

local function grant(entry, limit)
  entry.state, entry.stamp = HOLDING, next_stamp()
  entry.fence = entry.stamp
  put_holder(entry, min(entry.stamp + entry.ttl, limit or entry.stamp + entry.ttl))
end

-- Spends one step. When none is left, the reply asks the client to call settle.
local function step()
  lock.steps = (lock.steps or 0) + 1
  lock.more = lock.steps > STEPS
  return not lock.more
end

local function announce_grant(entry)
  notify(entry, format('held %d %d %d %d', now, entry.stamp, entry.fence, entry.deadline))
end

-- Brings the lock up to date: the dead leave, and whoever fits enters, in order.
local function settle()
  while lock.holders > 0 do
    local holder = first_holder()
    if holder.deadline > now or not step() then
      break
    end
    remove(holder)
  end

  if lock.upgrader and lock.holders == 1 and not lock.more then
    local entry = intact(get_entry(lock.upgrader))
    take_entry(entry)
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
    elseif not step() then
      return
    end
    remove(head)
    if session then
      -- The waiter may have died, so until it renews it has only what its session had.
      grant(head, session.deadline)
      announce_grant(head)
    end
  end
end

-- When the mere passing of time could next let someone in, or 0.
local function next_change()
  local never, capacity_ends = math.huge, get_trailer().capacity_ends
  local time = min(lock.holders > 0 and first_holder().deadline or never, lock.blocked_until or never,
    capacity_ends > now and capacity_ends or never)
  return time < never and time or 0
end

-- Drops from the trailer what has served its time, and writes it.
local function close_trailer(trailer)
  if trailer.marked > 0 then
    local marks = range('[w0', format('(w%016d', now), '8')
    for _, mark in ipairs(marks) do
      replace(mark)
      replace('v' .. sub(mark, TOKEN_STARTS))
    end
    if #marks == 0 and trailer.marked < now then
      trailer.marked, trailer.changed = 0, true
    end
  end
  if trailer.capacity_ends > 0 and trailer.capacity_ends <= now then
    trailer.capacity, trailer.capacity_ends, trailer.changed = 0, 0, true
  end
  if trailer.overtaken > 0 and lock.waiters == 0 then
    trailer.overtaken, trailer.overtaken_at, trailer.changed = 0, 0, true
  end
  if trailer.changed then
    replace(trailer.member, trailer.marked + trailer.capacity_ends + trailer.overtaken > 0
      and format('u %d %d %d %d %d', trailer.marked, trailer.capacity, trailer.capacity_ends,
        trailer.overtaken, trailer.overtaken_at))
  end
end

local function close()
  local trailer = get_trailer()
  -- The key outlives its last fence, or a coarse clock could give that fence again.
  local deadline = max(lock.last + 1, trailer.marked, trailer.capacity_ends)
  if lock.holders == 0 and lock.waiters == 0 and deadline <= now then
    -- Last of all: while its slot migrates, a deleted key cannot be touched again.
    if lock.header or lock.changed then
      call('DEL', key)
    end
  elseif lock.changed or trailer.changed then
    close_trailer(trailer)
    replace(lock.header, format('#interlock 1 %016d %s %d %d %d %s', lock.last, lock.exclusive and '1' or '0',
      lock.holders, lock.permits, lock.waiters, lock.upgrader or ''))
    flush()
    if lock.waiters > 0 then
      deadline = max(deadline, now + SESSION_TTL)
    end
    if lock.holders > 0 then
      local latest = lock.holders == 1 and lock.soonest
        or call('ZREVRANGEBYLEX', key, '(d:', '[d', 'LIMIT', '0', '1')[1]
      deadline = max(deadline, intact(tonumber(sub(intact(latest), 2, TIME_ENDS))))
    end
    call('PEXPIRE', key, format('%d', math.ceil((deadline - now) / 1000)))
  end
end

-- Writes the lock, publishes, and returns the reply.
-- Its flags: m, the call ran out of steps; u, a message cannot have been heard.
local function finish(status, a, b, c, text)
  -- A hold that ends before the next heartbeat would keep the next in line
  -- waiting for nothing, so that one is told when to look.
  local next_in_line = lock.brief
    and (lock.upgrader and get_entry(lock.upgrader) or lock.waiters > 0 and first_waiter())
  if next_in_line then
    notify(next_in_line, format('queued %d 0 0 %d', now, next_change()))
  end
  close()
  local messages = lock.messages
  for i = 1, messages and #messages or 0, 2 do
    -- A user without channels must still be able to lock: its waiters poll.
    if type(redis.pcall('PUBLISH', messages[i], messages[i + 1])) == 'table' and messages[i + 1] == ' ' then
      lock.unheard = true
    end
  end
  if lock.more or lock.unheard then
    lock.flags = lock.flags .. (lock.more and 'm' or '') .. (lock.unheard and 'u' or '')
  end
  return reply(status, a, b, c, text)
end
