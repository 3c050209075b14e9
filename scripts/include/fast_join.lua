--include simple
--include fast_expiry

-- The captures are <last>, the text between that and <waiters>, and <waiters>, of a header with no upgrader.
local NO_UPGRADER_PATTERN = '^#interlock 1 (%d+)( %d %d+ %d+ )(%d+) $'
-- This matches what follows the token of a hold that has not been released.
local HOLDER_OWNER_PATTERN = '^ h %d+ %d+ %d+ . %d+ %d+ %d+ %d+ %S+ (%S*) '
local CLIENT_PATTERN = '^. %d+ %d+ %d+ %d+ (%S+)'
local SESSION_WAITERS_PATTERN = '^%S+ %d+ %d+ (%d+)'

-- The fast path of an acquire that joins the queue of a simple lock, behind everybody else. Returns the reply, or nil if the engine must run.
--
-- The caller has found that neither this request nor a waiter can enter. members are the lock's first three.
-- blocked_until, if given, is when the session of the first waiter ends, as text. Those behind it might enter then.
-- Like exclusive_hand_over, it works on the stored text to be fast.
local function fast_join(key, members, now, token, params, limit, keeps_key, blocked_until)
  local header = members[1]
  local holder = members[2] or ''
  local now_text = format(DIGITS, now)

  local last, counts, waiters = match(header or '', NO_UPGRADER_PATTERN)
  if not last or last >= now_text or waiters + 0 >= limit then
    return nil
  end
  -- Holders sort by deadline, so if the first has not expired, none has.
  local holder_ends = sub(holder, 2, TIME_END)
  local owner = match(holder, HOLDER_OWNER_PATTERN, TOKEN_END + 1)
  local tombstones_end = read_simple_trailer(key, now)
  if not owner or holder_ends <= now_text or not tombstones_end then
    return nil
  end
  -- The engine handles a repeat, a second token of one Majority, and a token with a tombstone.
  local token_prefix = sub(token, 1, TOKEN_PREFIX_LENGTH)
  if call('ZLEXCOUNT', key, '[t' .. token_prefix, '(t' .. token_prefix .. '~') > 0 then
    return nil
  end
  if tombstones_end > 0 and find_member(key, 'v' .. token) then
    return nil
  end
  local client = match(params, CLIENT_PATTERN)
  local session = find_member(key, 's' .. client .. ' ')
  local session_waiters = 0
  if session then
    session_waiters = match(session, SESSION_WAITERS_PATTERN)
  end
  if not session_waiters then
    return nil -- The engine reports the damage.
  end

  local position = format('%d', waiters + 1)
  local session_ends = format(DIGITS, now + SESSION_TTL)
  local new_header = HEADER_START .. now_text .. counts .. position .. ' '
  local new_session = 's' .. client .. ' ' .. session_ends .. format(' 0 %d', session_waiters + 1)
  local waiter = 'q' .. now_text .. token .. ' w 0 0 0 ' .. params
  local pointer = 't' .. token .. ' q' .. now_text
  -- If memory is full, this raises the error that a new request must get.
  call('ZADD', key, '0', new_header, '0', new_session, '0', waiter, '0', pointer)
  call('ZREM', key, header, session or '')

  -- The key lasts as long as its holders already, which is usually longer than the new session.
  if holder_ends < session_ends then
    local deadline = tombstones_end
    local has_more_holders = sub(members[3] or '', 1, 1) == 'd'
    if has_more_holders then
      local last_holder = call('ZREVRANGEBYLEX', key, '(d:', '[d', 'LIMIT', '0', '1')[1]
      deadline = math.max(deadline, tonumber(sub(last_holder, 2, TIME_END)))
    end
    set_expiry_while_held(key, now, deadline, keeps_key)
  end

  local next_change = holder_ends
  if blocked_until and blocked_until < next_change then
    next_change = blocked_until
  end
  return 'queued - ' .. now_text .. ' ' .. now_text .. ' ' .. next_change .. ' ' .. position .. ' ' .. owner
end
