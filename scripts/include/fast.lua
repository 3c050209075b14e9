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
    -- The members of all holders, by the prefix of their tokens, if a batch has read them.
    by_prefix = false,
    -- What write_holders has still to write: the arguments of ZADD and of ZREM.
    added = false,
    removed = false,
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

-- Writes the holders that have come and gone in a lock without waiters. A batch does that once for all of its calls on
-- the lock. It reports false, and has written nothing, if memory is full. The engine handles that.
local function write_holders(lock)
  local key = lock.key
  local added = lock.added
  if not added then
    return true
  elseif lock.holders == 0 and lock.tombstones_end == 0 then
    call('DEL', key)
    return true
  elseif type(redis.pcall('ZADD', key, '0', header_member(lock), unpack(added))) == 'table' then
    return false
  end
  if lock.header then
    call('ZREM', key, lock.header, unpack(lock.removed))
  end
  set_expiry(lock, lock.tombstones_end)
  return true
end
