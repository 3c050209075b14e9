--include simple
--include fast_expiry
--include publish

-- The captures are <last> and <waiters>, of a header with one holder and no upgrader.
local ONE_HOLDER_PATTERN = '^#interlock 1 (%d+) %d 1 %d+ (%d+) $'
-- These are <exclusive>, <holders> and <permits> after the hand-over.
local EXCLUSIVE_COUNTS = ' 1 1 0 '
-- The captures are <ttl>, <prefix> and <client>.
local EXCLUSIVE_PARAMS_PATTERN = '^x 0 0 (%d+) (%d+) (%S+)'

-- The fast path of a release without a tombstone or a minimum hold, by the only holder of a simple lock, when the head
-- of the queue asks for exclusive access. members are the first three. It reports false if the engine must run.
--
-- Under heavy contention only this and fast_join run, and they limit a lock's rate. So both work on the
-- stored text, without the tables and functions of include/common, which would add 40% to their cost.
local function exclusive_hand_over(key, members, now, token, fence, keeps_key)
  local header = members[1]
  local holder = members[2]
  local head = members[3]
  local now_text = format(DIGITS, now)

  local last, waiters = match(header, ONE_HOLDER_PATTERN)
  if not last or last >= now_text or fence >= now then
    return false
  end
  -- A pointer has this part of a member: its letter and its time.
  local holder_place = sub(holder, 1, TIME_END)
  local is_holder = sub(holder, TOKEN_START, TOKEN_END + 2) == token .. ' ' .. HOLDING
  if not is_holder or holder_place <= 'd' .. now_text then
    return false
  end
  local params = sub(head, WAITER_PARAMS_START)
  local ttl, prefix, client = match(params, EXCLUSIVE_PARAMS_PATTERN)
  local session = client and find_member(key, 's' .. client .. ' ')
  local session_ends, session_waiters = match(session or '', SESSION_PATTERN)
  local tombstones_end = read_simple_trailer(key, now)
  if not session_ends or not tombstones_end then
    return false
  end

  -- The waiter may have died, so until it renews, its hold lasts only as long as its session would have.
  local deadline = session_ends
  local length = tonumber(session_ends) - now
  if ttl * 1000 < length then
    length = ttl * 1000
    deadline = format(DIGITS, now + length)
  end
  -- The waiter is dead if the length is not above 0. After a hold that ends before the next heartbeat, the engine tells the next waiter when.
  if length < HEARTBEAT_INTERVAL then
    return false
  end
  -- This happens only after the clock has stepped back. The expiry below would not cover such a hold.
  if length > SESSION_TTL then
    return false
  end

  local next_token = sub(head, TOKEN_START, TOKEN_END)
  local new_header = HEADER_START .. now_text .. EXCLUSIVE_COUNTS .. format('%d ', waiters - 1)
  local new_holder = 'd' .. deadline .. next_token .. ' h ' .. now_text .. ' ' .. now_text .. ' 0 ' .. params
  local new_pointer = 't' .. next_token .. ' d' .. deadline
  local new_session = session_waiters ~= '1' and 's' .. client .. ' ' .. session_ends .. format(' 0 %d', session_waiters - 1)
  -- If the session ends with this waiter, the header is given twice, which adds it once.
  if type(redis.pcall('ZADD', key, '0', new_header, '0', new_session or new_header, '0', new_holder, '0', new_pointer)) == 'table' then
    return false -- Memory is full.
  end
  local holder_pointer = 't' .. token .. ' ' .. holder_place
  local head_pointer = 't' .. next_token .. ' ' .. sub(head, 1, TIME_END)
  call('ZREM', key, header, holder, holder_pointer, head, head_pointer, session)
  set_expiry_while_held(key, now, tombstones_end, keeps_key)
  publish(key, prefix, client, params, next_token .. ' held ' .. now_text .. ' ' .. now_text .. ' ' .. now_text .. ' ' .. deadline)
  return true
end
