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

-- If the lock is simple, this returns it, when its tombstones end, and its third member. kind is the type of the key.
local function read_lock(kind)
  local lock = {
    header = false, last = 0, exclusive = false, holders = 0, permits = 0, waiters = 0, upgrader = false,
    first_holder_member = false,
  }
  if kind ~= 'zset' then
    return kind == 'none' and lock, 0
  end
  local members = call('ZRANGE', key, '0', '2')
  if not read_header(lock, members[1]) or lock.upgrader or lock.last >= now then
    return
  elseif lock.holders > 0 then
    lock.first_holder_member = members[2]
    if not (members[2] and sub(members[2], 1, 1) == 'd' and sub(members[2], 2, TIME_END) > now_text) then
      return
    end
  end
  local trailer = call('ZRANGEBYLEX', key, '[u', '(v')[1]
  if not trailer then
    return lock, 0, members[3]
  end
  local tombstones_end, _, capacity_ends, overtaken = match(trailer, TRAILER_PATTERN)
  if capacity_ends == '0' and overtaken == '0' and tonumber(tombstones_end) > now then
    return lock, tonumber(tombstones_end), members[3]
  end
end

-- Returns the waiter at a place in the queue, '0' for the head, if it is alive. Its member is read unless it is given.
local function live_waiter(place, member)
  member = member or call('ZRANGEBYLEX', key, '[q', '(r', 'LIMIT', place, '1')[1] or ''
  local params = sub(member, WAITER_PARAMS_START)
  local mode, permits, capacity, ttl, prefix, client = match(params, PARAMS_PATTERN)
  local session = client and find_member('s' .. client .. ' ')
  local ends, first, count = match(session or '', SESSION_PATTERN)
  -- A waiter with a ticket below its session's first belongs to an earlier session, and is dead.
  return ends and ends > now_text and sub(member, 2, TIME_END) >= first and {
    member = member, params = params, mode = mode, permits = tonumber(permits), capacity = tonumber(capacity),
    ttl = ttl, prefix = prefix, client = client,
    session = session, session_ends = ends, session_first = first, session_waiters = tonumber(count),
  }
end

-- Counts a new holder in lock, and returns its member.
local function add_holder(lock, token, params, mode, permits, deadline)
  local member = holder_member(deadline, token, HOLDING, now_text, now_text, '0', params)
  lock.last, lock.exclusive = now, mode == EXCLUSIVE
  lock.holders, lock.permits = lock.holders + 1, lock.permits + permits
  lock.first_holder_member = lock.holders == 1 and member
  return member
end
