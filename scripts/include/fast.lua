-- A simple lock as a table, for the fast paths that count holders and permits.
--include simple
--include common

-- Returns the lock if it is simple. members are its first ones.
local function read_simple_lock(key, members, now, now_text, keeps_key)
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
    tombstones_end = 0,
    -- The members of all holders, by the prefix of their tokens, if a batch has read them.
    by_prefix = false,
    -- What write_holders has still to write: the arguments of ZADD and of ZREM.
    added = false,
    removed = false,
  }
  if not members[1] then
    return lock
  end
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
  lock.tombstones_end = read_simple_trailer(key, now)
  return lock.tombstones_end and lock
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
