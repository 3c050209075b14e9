-- The steps of a contended mutex have fast paths: take_free, join and hand_over. Each does exactly what
-- the engine would do, in a fraction of the time, or returns nothing and leaves the work to the engine.
-- include/store explains the members.

local match, NOW = string.match, format('%016d', now)
local SESSION_TTL_MS, HEARTBEAT_INTERVAL = 3000, 1000000
-- An entry's member begins with a letter, a time and a token. These are their positions.
local TIME_END, TOKEN_START, TOKEN_END = 17, 18, 39

-- Returns the number of waiters, the holder's deadline, and the members up to an index. It returns nothing
-- unless the lock is a set with one live exclusive holder, no trailer, and no stamp that is ahead of the clock.
local function simple_exclusive_hold(index)
  local members = redis.pcall('ZRANGE', key, '0', index)
  local last, waiters = match(members[2] and members[1] or '', '^#interlock 1 (%d+) 1 1 0 (%d+) $')
  local expires = last and last < NOW and match(members[2], '^d%d') and sub(members[2], 2, TIME_END)
  if expires and expires > NOW and match(call('ZRANGE', key, '-1', '-1')[1], '^t') then
    return tonumber(waiters), expires, members[1], members[2], members[3]
  end
end

local function session_member(client)
  return call('ZRANGEBYLEX', key, '[s' .. client .. ' ', '(s' .. client .. '!')[1]
end
