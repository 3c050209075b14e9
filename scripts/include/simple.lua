-- The engine is the general code in include/store and include/admission. The fast paths do what it would do, for a simple
-- lock and a call that grants it to at most one token. In any other case they change nothing, and the engine runs. They
-- exist because Lua creates all of the engine's functions and tables again in each call, which costs more than the commands do.
--
-- A lock is simple if no holder has expired, nobody upgrades, no stamp is ahead of the
-- clock, and its trailer, if it has one, is only there for tombstones that are still needed.
--include format

-- Returns the first three members of a set, or none if the key does not exist. For any other kind of key it returns false.
local function first_members(key, kind)
  if kind == 'zset' then
    return call('ZRANGE', key, '0', '2')
  end
  return kind == 'none' and {}
end

-- Returns the first member that begins with prefix.
local function find_member(key, prefix)
  return call('ZRANGEBYLEX', key, '[' .. prefix, '(' .. prefix .. '~')[1]
end

-- Returns the time until which tombstones need the key, or 0. It returns nil if the trailer is not that of a simple lock.
local function read_simple_trailer(key, now)
  local trailer = call('ZRANGEBYLEX', key, '[u', '(v')[1]
  if not trailer then
    return 0
  end
  local tombstones_end, _, capacity_ends, overtaken = match(trailer, TRAILER_PATTERN)
  if capacity_ends == '0' and overtaken == '0' and tonumber(tombstones_end) > now then
    return tonumber(tombstones_end)
  end
end
