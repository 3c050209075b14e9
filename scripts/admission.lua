-- Who is alive, who may enter, and the hand-over.

-- Entries that one operation may expire, drop or admit. A script blocks the
-- whole server, so the operations of a call share the allowance.
local STEPS = math.ceil(32 / #KEYS)

-- Fences and tickets come from one rising sequence that follows the clock.
local function next_stamp(lock)
  lock.last = math.max(lock.last + 1, now)
  return lock.last
end

-- Messages wait until the lock is written, because a refused write takes nothing back.
local function notify(lock, entry, text)
  local messages = lock.messages or {}
  lock.messages = messages
  messages[#messages + 1] = sub(lock.key, 1, tonumber(entry.prefix)) .. entry.client
  messages[#messages + 1] = entry.token .. ' ' .. text
end

local function announce_grant(lock, entry)
  notify(lock, entry, format('held %d %d %d %d', now, entry.stamp, entry.fence, entry.deadline))
end

local function live_session(lock, client)
  local session = get_session(lock, client)
  return session and session.deadline > now and session
end

-- Returns the session that keeps a waiter alive, if one does. A client that
-- comes back after a lapse starts a new session, without its old waiters.
local function session_of(lock, waiter)
  local session = live_session(lock, waiter.client)
  return session and waiter.stamp >= session.first and session
end

local function prolong(lock, client, session)
  session.deadline = now + SESSION_TTL
  put_session(lock, client, session)
end

local function is_live(lock, entry)
  if entry.state == WAITING then
    return session_of(lock, entry)
  end
  return entry.deadline > now
end

local function enqueue(lock, entry)
  entry.stamp = next_stamp(lock)
  put_entry(lock, entry)
  local session = get_session(lock, entry.client) or { deadline = 0 }
  if session.deadline <= now then
    session.first, session.waiters = entry.stamp, 0
  end
  session.waiters = session.waiters + 1
  prolong(lock, entry.client, session)
end

local function remove(lock, entry)
  take_entry(lock, entry)
  if lock.upgrader == entry.token then
    lock.upgrader = false
  end
  local session = entry.state == WAITING and get_session(lock, entry.client)
  if session and entry.stamp >= session.first then
    session.waiters = session.waiters - 1
    put_session(lock, entry.client, session)
  end
end

-- Returns the entry of a token, unless it is dead: then it is removed.
local function live_entry(lock, token)
  local entry = get_entry(lock, token)
  if entry and not is_live(lock, entry) then
    remove(lock, entry)
    return false
  end
  return entry
end

-- The rule of admission, for every kind of lock.
local function fits(lock, entry)
  if lock.exclusive or lock.upgrader then
    return false
  elseif entry.mode == EXCLUSIVE then
    return lock.holders == 0
  elseif entry.mode == PERMITS then
    return lock.permits + entry.permits <= entry.capacity
  end
  return true
end

local function put_holder(lock, entry, deadline)
  entry.deadline = deadline
  put_entry(lock, entry)
  lock.brief = lock.brief or deadline < now + HEARTBEAT
end

local function grant(lock, entry, limit)
  entry.state, entry.stamp = HOLDING, next_stamp(lock)
  entry.fence = entry.stamp
  put_holder(lock, entry, math.min(entry.stamp + entry.ttl, limit))
end

-- Spends one step. When none is left, the reply asks the client to call again.
local function step(lock)
  lock.steps = (lock.steps or 0) + 1
  lock.more = lock.steps > STEPS
  return not lock.more
end

local function expire_holders(lock)
  while lock.holders > 0 do
    local holder = first_holder(lock)
    if holder.deadline > now or not step(lock) then
      return
    end
    remove(lock, holder)
  end
end

local function admit_upgrader(lock)
  local entry = get_entry(lock, lock.upgrader)
  take_entry(lock, entry)
  entry.mode, entry.fence, lock.upgrader = EXCLUSIVE, next_stamp(lock), false
  put_entry(lock, entry)
  announce_grant(lock, entry)
end

local function admit_waiters(lock)
  while lock.waiters > 0 and not lock.exclusive do
    local head = first_waiter(lock)
    local session = session_of(lock, head)
    if session and not fits(lock, head) then
      lock.blocked_until = session.deadline
      return
    elseif not step(lock) then
      return
    end
    remove(lock, head)
    if session then
      -- The waiter may have died, so until it renews it has only what its session had.
      grant(lock, head, session.deadline)
      announce_grant(lock, head)
    end
  end
end

-- Brings the lock up to date: the dead leave, and whoever fits enters, in order.
local function settle(lock)
  expire_holders(lock)
  if lock.upgrader and lock.holders == 1 and not lock.more then
    admit_upgrader(lock)
  end
  admit_waiters(lock)
end

-- When the mere passing of time could next let someone in, or 0.
local function next_change(lock)
  local time = lock.holders > 0 and first_holder(lock).deadline or 0
  return math.min(time, lock.blocked_until or time)
end

-- A hold that ends before the next heartbeat would keep the next in line
-- waiting for nothing, so that one is told when to look.
local function announce_brief_hold(lock)
  local entry = lock.upgrader and get_entry(lock, lock.upgrader) or lock.waiters > 0 and first_waiter(lock)
  if entry then
    notify(lock, entry, format('queued %d 0 0 %d', now, next_change(lock)))
  end
end
