-- The fast paths do exactly what the engine would do, for a simple lock and a call that serves at most the
-- head of the queue. In any other case they change nothing, and return nothing. They exist because Lua
-- creates all of the engine's functions and tables again in each call, which costs more than the commands do.
--
-- A lock is simple if nobody has expired, nobody upgrades, no stamp is ahead of the
-- clock, and its trailer, if it has one, is only there for tombstones that are still needed.
--include common

-- Returns the first member that begins with prefix.
local function find_member(key, prefix)
  return call('ZRANGEBYLEX', key, '[' .. prefix, '(' .. prefix .. '~')[1]
end

-- Returns the lock if it is simple. kind is the type of the key.
local function read_simple_lock(key, kind, now, now_text, keeps_key)
  local lock = {
    key = key,
    now = now,
    now_text = now_text,
    keeps_key = keeps_key,
    header = false,
    last = 0,
    exclusive = false,
    holders = 0,
    permits = 0,
    waiters = 0,
    upgrader = false,
    first_holder_member = false,
    third_member = false,
    tombstones_end = 0,
  }
  if kind ~= 'zset' then
    return kind == 'none' and lock
  end
  local members = call('ZRANGE', key, '0', '2')
  if not read_header(lock, members[1]) or lock.upgrader or lock.last >= now then
    return nil
  end
  if lock.holders > 0 then
    -- Holders sort by deadline, so if the first has not expired, none has.
    local first = members[2]
    if not first or sub(first, 1, 1) ~= 'd' or sub(first, 2, TIME_END) <= now_text then
      return nil
    end
    lock.first_holder_member = first
  end
  lock.third_member = members[3]

  local trailer = call('ZRANGEBYLEX', key, '[u', '(v')[1]
  if trailer then
    local tombstones_end, _, capacity_ends, overtaken = match(trailer, TRAILER_PATTERN)
    if capacity_ends ~= '0' or overtaken ~= '0' or tonumber(tombstones_end) <= now then
      return nil
    end
    lock.tombstones_end = tonumber(tombstones_end)
  end
  return lock
end

-- Returns the waiter at a place in the queue, '0' for the head, if it is alive. Its member is read unless it is given.
local function live_waiter(lock, place, member)
  member = member or call('ZRANGEBYLEX', lock.key, '[q', '(r', 'LIMIT', place, '1')[1] or ''
  local params = sub(member, WAITER_PARAMS_START)
  local mode, permits, capacity, ttl, prefix, client = match(params, PARAMS_PATTERN)
  local session = client and find_member(lock.key, 's' .. client .. ' ')
  local session_ends, session_waiters = match(session or '', SESSION_PATTERN)
  if not session_ends or session_ends <= lock.now_text then
    return nil
  end
  return {
    member = member,
    params = params,
    mode = mode,
    permits = tonumber(permits),
    capacity = tonumber(capacity),
    ttl = ttl,
    prefix = prefix,
    client = client,
    session = session,
    session_ends = session_ends,
    session_waiters = tonumber(session_waiters),
  }
end

-- Counts a new holder in lock, and returns its member.
local function add_holder(lock, token, params, mode, permits, deadline)
  local member = holder_member(deadline, token, HOLDING, lock.now_text, lock.now_text, '0', params)
  lock.last = lock.now
  lock.exclusive = mode == EXCLUSIVE
  lock.holders = lock.holders + 1
  lock.permits = lock.permits + permits
  lock.first_holder_member = lock.holders == 1 and member
  return member
end
