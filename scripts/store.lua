-- Reads and writes one lock. Only this file and uncontended.lua know the members.
--
-- Changes gather in lock.pending (member -> present) and go out together.
-- Entries and sessions are read once and then live in lock.entries and
-- lock.sessions; the two indexes are read from Redis, after a flush.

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

-- Returns the time and the token in a member of an index.
local function split_index(member)
  return tonumber(sub(member, 2, 17)), sub(member, 18)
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
  local last, exclusive, holders, permits, waiters, alive, upgrader =
    match(members[1] or VERSION .. '0 0 0 0 0 0 ', '^#interlock 1 (%d+) (%d) (%d+) (%d+) (%d+) (%d+) (.*)')
  if not last then
    local newer = match(members[1], '^#interlock (%d+) ')
    return nil, 'wrong 0 0 0 0 0 0 ' .. (newer and 'a lock in format ' .. newer or 'a zset that is no lock')
  end
  return {
    key = key, header = members[1], entries = {}, sessions = {},
    last = tonumber(last), exclusive = exclusive == '1', holders = tonumber(holders),
    permits = tonumber(permits), waiters = tonumber(waiters), alive = tonumber(alive),
    upgrader = upgrader ~= '' and upgrader, soonest = holders ~= '0' and members[2],
  }
end

-- Entries: one for each holder and each waiter.

local function parse_entry(token, member)
  local state, stamp, fence, deadline, sequence, mode, request, permits, capacity, ttl, prefix, client =
    match(member, '^%S+ (.) (%d+) (%d+) (%d+) (%d+) (.) ((%d+) (%d+) (%d+) (%d+) (%S+) .*)')
  return {
    token = token, member = member, state = state, stamp = tonumber(stamp), fence = tonumber(fence),
    deadline = tonumber(deadline), sequence = tonumber(sequence), mode = mode, request = request,
    permits = tonumber(permits), capacity = tonumber(capacity), ttl = tonumber(ttl),
    prefix = prefix, client = client, index = false,
  }
end

local function index_of(entry)
  if entry.state == WAITING then
    return format('q%016d%s', entry.stamp, entry.token)
  end
  return format('d%016d%s', entry.deadline, entry.token)
end

local function get_entry(lock, token)
  local entry = lock.entries[token]
  if entry == nil then
    local member = record(lock, 't' .. token)
    entry = member and parse_entry(token, member) or false
    lock.entries[token] = entry
  end
  return entry
end

local function count(lock, entry, step)
  if entry.state == WAITING then
    lock.waiters = lock.waiters + step
  else
    lock.holders = lock.holders + step
    lock.permits = lock.permits + step * entry.permits
    lock.exclusive = step > 0 and entry.mode == EXCLUSIVE
    lock.soonest = step > 0 and lock.holders == 1 and entry.index
  end
end

-- To change an entry: take it, set its fields, put it.
local function take_entry(lock, entry)
  replace(lock, entry.member)
  replace(lock, entry.index or index_of(entry))
  count(lock, entry, -1)
  lock.entries[entry.token] = false
end

local function put_entry(lock, entry)
  entry.index = index_of(entry)
  entry.member = format('t%s %s %d %d %d %d %s %s', entry.token, entry.state,
    entry.stamp, entry.fence, entry.deadline, entry.sequence, entry.mode, entry.request)
  replace(lock, nil, entry.member)
  replace(lock, nil, entry.index)
  count(lock, entry, 1)
  lock.entries[entry.token] = entry
end

-- Returns the deadline and the token of the holder that expires first. There must be one.
local function first_holder(lock)
  lock.soonest = lock.soonest or range(lock, '[d', '(e', '1')[1]
  return split_index(lock.soonest)
end

-- Returns the ticket and the token of the head of the queue. There must be one.
local function first_waiter(lock)
  return split_index(range(lock, '[q', '(r', '1')[1])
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
    and format('s%s %d %d %d', client, session.deadline, session.first, session.waiters)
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
  replace(lock, lock.header, format('%s%d %s %d %d %d %d %s', VERSION, lock.last, lock.exclusive and '1' or '0',
    lock.holders, lock.permits, lock.waiters, lock.alive, lock.upgrader or ''))
  flush(lock)

  -- The key outlives its last fence, or a coarse clock could give that fence again.
  local deadline = math.max(lock.last, lock.waiters > 0 and lock.alive or now)
  if lock.holders == 1 then
    deadline = math.max(deadline, (first_holder(lock)))
  elseif lock.holders > 1 then
    local latest = call('ZREVRANGEBYLEX', lock.key, '(e', '[d', 'LIMIT', '0', '1')[1]
    deadline = math.max(deadline, (split_index(latest)))
  end
  expire_at(lock.key, deadline)
end
