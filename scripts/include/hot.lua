-- The steps of a hot mutex have shortcuts: take_free, join and hand_over. Each does just what the
-- engine would, in a fraction of the time, or returns nothing and leaves it to the engine.
-- include/store gives the layout.

local match, NOW = string.match, format('%016d', now)
local SESSION_MS, HEARTBEAT = 3000, 1000000
-- A place is a letter, a time and a token: the start of an entry's member.
local TIME_ENDS, TOKEN_STARTS, PLACE_ENDS = 17, 18, 39

-- Returns the count of waiters, the holder's deadline and the members up to an index, if the lock is
-- a set with one live exclusive holder, no trailer, and no stamp that the clock has yet to pass.
local function plainly_held(index)
  local members = redis.pcall('ZRANGE', key, '0', index)
  local last, waiters = match(members[2] and members[1] or '', '^#interlock 1 (%d+) 1 1 0 (%d+) $')
  local expires = last and last < NOW and match(members[2], '^d%d') and sub(members[2], 2, TIME_ENDS)
  if expires and expires > NOW and match(call('ZRANGE', key, '-1', '-1')[1], '^t') then
    return tonumber(waiters), expires, members[1], members[2], members[3]
  end
end

local function session_member(client)
  return call('ZRANGEBYLEX', key, '[s' .. client .. ' ', '(s' .. client .. '!')[1]
end
