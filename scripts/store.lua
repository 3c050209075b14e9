-- Reads and writes one lock. Only this file and the shortcuts know the members.
--
-- Changes gather in lock.pending (member -> present) and go out together.
-- Entries and sessions are read once and then live in lock.entries and
-- lock.sessions. Their order is read from Redis, after a flush.

local function flush(lock)
  local pending = lock.pending
  if not pending then
    return
  end
  lock.pending = nil
  local added, removed, adds, removes = {}, {}, 0, 0
  for member, present in pairs(pending) do
    if present then
      added[adds + 1], added[adds + 2], adds = '0', member, adds + 2
    else
      removed[removes + 1], removes = member, removes + 1
    end
  end
  -- Adding comes first so that the set is never empty, which would delete the key.
  if adds > 0 and type(redis.pcall('ZADD', lock.key, unpack(added))) == 'table' then
    -- Out of memory, Redis refuses only a script's first write. Those who have a
    -- place get past that by removing nothing; a newcomer gets the error.
    if not lock.newcomer then
      call('ZREM', lock.key, '')
    end
    call('ZADD', lock.key, unpack(added))
  end
  if removes > 0 then
    call('ZREM', lock.key, unpack(removed))
  end
end

-- Puts the member new in the place of old. Either may be nil.
local function replace(lock, old, new)
  local pending = lock.pending or {}
  lock.pending, lock.changed = pending, true
  if old then
    pending[old] = false
  end
  if new then
    pending[new] = true
  end
end

local function range(lock, from, to, limit)
  flush(lock)
  return call('ZRANGEBYLEX', lock.key, from, to, 'LIMIT', '0', limit)
end

local function record(lock, id)
  return call('ZRANGEBYLEX', lock.key, '[' .. id, '(' .. id .. '!')[1]
end

-- Returns the lock at key, or nil and the reply for a key that is not ours.
local function open(key)
  local members = redis.pcall('ZRANGE', key, '0', '1')
  if members.err then
    local kind, left = call('TYPE', key).ok, call('PTTL', key)
    if kind == 'zset' or kind == 'none' then
      call('ZRANGE', key, '0', '1') -- The fault is not the key's: raise it.
    end
    if kind == 'string' and left >= 0 then
      return nil, format('foreign %d 0 0 %d', now, now + left * 1000)
    end
    return nil, 'wrong 0 0 0 0 0 0 a ' .. kind .. ' that is no lock'
  end
  local last, exclusive, holders, permits, waiters, upgrader =
    match(members[1] or '#interlock 1 0 0 0 0 0 ', '^#interlock 1 (%d+) (%d) (%d+) (%d+) (%d+) (%S*)$')
  if not last then
    local newer = match(members[1], '^#interlock (%d+) ')
    return nil, 'wrong 0 0 0 0 0 0 ' .. (newer and 'a lock in format ' .. newer or 'a zset that is no lock')
  end
  return {
    key = key, header = members[1], entries = {}, sessions = {},
    last = tonumber(last), exclusive = exclusive == '1', holders = tonumber(holders),
    permits = tonumber(permits), waiters = tonumber(waiters),
    upgrader = upgrader ~= '' and upgrader, soonest = holders ~= '0' and members[2],
  }
end

-- Entries: one for each holder and each waiter. A waiter's stamp is its ticket.

local function new_entry(token, mode_and_request)
  local mode, request, permits, capacity, ttl, prefix, client, owner =
    match(mode_and_request, '^(.) ((%d+) (%d+) (%d+) (%d+) (%S+) (%S*) .*)')
  return {
    token = token, member = false, state = WAITING, stamp = 0, fence = 0, deadline = 0, sequence = 0,
    mode = mode, request = request, permits = tonumber(permits), capacity = tonumber(capacity),
    ttl = ttl * 1000, prefix = prefix, client = client, owner = owner,
  }
end

local function entry_at(lock, member)
  local token = sub(member, 18, 39)
  local entry = lock.entries[token]
  if not entry then
    local state, stamp, fence, sequence, rest = match(member, '^(.) (%d+) (%d+) (%d+) ()', 41)
    local time = tonumber(sub(member, 2, 17))
    entry = new_entry(token, sub(member, rest))
    entry.member, entry.state, entry.stamp = member, state, time
    if state ~= WAITING then
      entry.stamp, entry.fence, entry.sequence = tonumber(stamp), tonumber(fence), tonumber(sequence)
      entry.deadline = time
    end
    lock.entries[token] = entry
  end
  return entry
end

local function get_entry(lock, token)
  local entry = lock.entries[token]
  if entry ~= nil then
    return entry
  end
  local pointer = record(lock, 't' .. token)
  return pointer and entry_at(lock, record(lock, sub(pointer, 25) .. token))
end

local function pointer_to(entry)
  return 't' .. entry.token .. ' ' .. sub(entry.member, 1, 17)
end

local function count(lock, entry, step)
  if entry.state == WAITING then
    lock.waiters = lock.waiters + step
  else
    lock.holders = lock.holders + step
    lock.permits = lock.permits + step * entry.permits
    lock.exclusive = step > 0 and entry.mode == EXCLUSIVE
    lock.soonest = step > 0 and lock.holders == 1 and entry.member
  end
end

-- To change an entry: take it, set its fields, put it.
local function take_entry(lock, entry)
  replace(lock, entry.member)
  replace(lock, pointer_to(entry))
  count(lock, entry, -1)
  lock.entries[entry.token] = false
end

local function put_entry(lock, entry)
  if entry.state == WAITING then
    entry.member = format('q%016d%s w 0 0 0 %s ', entry.stamp, entry.token, entry.mode) .. entry.request
  else
    entry.member = format('d%016d%s %s %016d %016d %d %s ', entry.deadline, entry.token, entry.state,
      entry.stamp, entry.fence, entry.sequence, entry.mode) .. entry.request
  end
  replace(lock, nil, entry.member)
  replace(lock, nil, pointer_to(entry))
  count(lock, entry, 1)
  lock.entries[entry.token] = entry
end

-- Returns the holder that expires first. There must be one.
local function first_holder(lock)
  lock.soonest = lock.soonest or range(lock, '[d', '(e', '1')[1]
  return entry_at(lock, lock.soonest)
end

-- Returns the head of the queue. There must be one.
local function first_waiter(lock)
  return entry_at(lock, range(lock, '[q', '(r', '1')[1])
end

-- Sessions: one for each client with waiters, which all live by its deadline.

local function parse_session(member)
  local deadline, first, waiters = match(member, '^%S+ (%d+) (%d+) (%d+)')
  return { member = member, deadline = tonumber(deadline), first = tonumber(first), waiters = tonumber(waiters) }
end

local function get_session(lock, client)
  local session = lock.sessions[client]
  if session == nil then
    local member = record(lock, 's' .. client)
    session = member and parse_session(member) or false
    lock.sessions[client] = session
  end
  return session
end

-- A session without waiters is removed.
local function put_session(lock, client, session)
  local member = session.waiters > 0
    and format('s%s %016d %016d %d', client, session.deadline, session.first, session.waiters)
  replace(lock, session.member, member)
  session.member = member
  lock.sessions[client] = member and session
end

local function close(lock)
  if lock.holders == 0 and lock.waiters == 0 and lock.last < now then
    -- Last of all: while its slot migrates, a deleted key cannot be touched again.
    if lock.header then
      call('DEL', lock.key)
    end
    return
  end
  if not lock.changed then
    return
  end
  replace(lock, lock.header, format('#interlock 1 %016d %s %d %d %d %s', lock.last, lock.exclusive and '1' or '0',
    lock.holders, lock.permits, lock.waiters, lock.upgrader or ''))
  flush(lock)

  -- The key outlives its last fence, or a coarse clock could give that fence again.
  local deadline = math.max(lock.last + 1, lock.waiters > 0 and now + SESSION_TTL or now)
  if lock.holders > 0 then
    local latest = lock.holders == 1 and lock.soonest
      or call('ZREVRANGEBYLEX', lock.key, '(e', '[d', 'LIMIT', '0', '1')[1]
    deadline = math.max(deadline, tonumber(sub(latest, 2, 17)))
  end
  call('PEXPIRE', lock.key, format('%d', math.ceil((deadline - now) / 1000)))
end
