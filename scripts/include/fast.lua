-- The fast paths do exactly what the engine would do, for a simple lock and a call that serves at most the
-- head of the queue. In any other case they change nothing, and return nothing. They exist because Lua
-- creates all of the engine's functions and tables again in each call, which costs more than the commands do.
--
-- A lock is simple if nobody has expired, nobody upgrades, no stamp is ahead of the
-- clock, and its trailer, if it has one, is only there for tombstones that are still needed.

-- Returns the first member that begins with prefix.
local function find_member(prefix)
  return call('ZRANGEBYLEX', key, '[' .. prefix, '(' .. prefix .. '~')[1]
end

-- Returns the lock if the header and the holders are those of a simple lock. kind is the type of the key.
local function read_lock(kind)
  local lock = {
    header = false, last = 0, exclusive = false, holders = 0, permits = 0, waiters = 0, upgrader = false,
    first_holder_member = false,
  }
  if kind ~= 'zset' then
    return kind == 'none' and lock
  end
  local members = call('ZRANGE', key, '0', '1')
  if not read_header(lock, members[1]) or lock.upgrader or lock.last >= now then
    return
  elseif lock.holders == 0 then
    return lock
  end
  lock.first_holder_member = members[2]
  local deadline = members[2] and sub(members[2], 1, 1) == 'd' and tonumber(sub(members[2], 2, TIME_END))
  return deadline and deadline > now and lock
end

-- Returns when the tombstones end, or 0 without any, if the trailer is that of a simple lock.
local function read_trailer(lock)
  local member = lock.header and call('ZRANGEBYLEX', key, '[u', '(v')[1]
  if not member then
    return 0
  end
  local tombstones_end, _, capacity_ends, overtaken = match(member, TRAILER_PATTERN)
  return capacity_ends == '0' and overtaken == '0' and tonumber(tombstones_end) > now and tonumber(tombstones_end)
end

-- Returns the waiter at a place in the queue, '0' for the head, if it is alive.
local function live_waiter(place)
  local member = call('ZRANGEBYLEX', key, '[q', '(r', 'LIMIT', place, '1')[1] or ''
  local _, _, _, _, params_start = match(member, ENTRY_PATTERN, TOKEN_END + 1)
  local params = params_start and sub(member, params_start) or ''
  local mode, permits, capacity, ttl, prefix, client = match(params, PARAMS_PATTERN)
  local session = client and find_member('s' .. client .. ' ')
  local ends, first, count = match(session or '', SESSION_PATTERN)
  -- A waiter with a ticket below its session's first belongs to an earlier session, and is dead.
  return ends and tonumber(ends) > now and sub(member, 2, TIME_END) >= first and {
    member = member, params = params, mode = mode, permits = tonumber(permits), capacity = tonumber(capacity),
    ttl = tonumber(ttl) * 1000, prefix = prefix, client = client,
    session = session, session_ends = tonumber(ends), session_first = tonumber(first), session_waiters = tonumber(count),
  }
end

-- Counts a new holder in lock, and returns its member.
local function add_holder(lock, token, params, permits, deadline)
  local member = format(HOLDER_FORMAT, deadline, token, HOLDING, now, now, 0, params)
  lock.last, lock.exclusive = now, sub(params, 1, 1) == EXCLUSIVE
  lock.holders, lock.permits = lock.holders + 1, lock.permits + permits
  lock.first_holder_member = lock.holders == 1 and member
  return member
end
