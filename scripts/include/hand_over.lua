-- Releases an exclusive hold if nobody waits, or if the first waiter is alive, wants an exclusive
-- hold too, and would get it for longer than the time between two heartbeats.
local function hand_over()
  local waiters, expires, header, holder, head = simple_exclusive_hold('2')
  if not head or sub(holder, TOKEN_START, TOKEN_END + 2) ~= token .. ' h' then
    return
  elseif waiters == 0 then
    call('DEL', key)
    return 'done - ' .. NOW
  end
  local ticket, next_token = sub(head, 2, TIME_END), sub(head, TOKEN_START, TOKEN_END)
  local params, ttl, prefix, client = match(head, '^q%S+ w 0 0 0 (x 0 0 (%d+) (%d+) (%S+) .*)')
  local session = client and session_member(client)
  local session_ends, first, count = match(session or '', '^%S+ (%d+) (%d+) (%d+)')
  local length = session_ends and math.min(tonumber(session_ends) - now, tonumber(ttl) * 1000)
  -- A waiter with a ticket below its session's first belongs to an earlier session, and is dead.
  if not length or length < HEARTBEAT_INTERVAL or ticket < first then
    return
  end
  local deadline = format('%016d', now + length)
  local new_header = '#interlock 1 ' .. NOW .. format(' 1 1 0 %d ', waiters - 1)
  local new_session = count ~= '1'
    and 's' .. client .. ' ' .. session_ends .. ' ' .. first .. format(' %d', tonumber(count) - 1)
  local added = redis.pcall('ZADD', key, '0', new_header, '0', new_session or new_header,
    '0', 'd' .. deadline .. next_token .. ' h ' .. NOW .. ' ' .. NOW .. ' 0 ' .. params,
    '0', 't' .. next_token .. ' d' .. deadline)
  if type(added) == 'table' then
    return -- Memory is full. The engine handles that.
  end
  call('ZREM', key, header, session, holder, 't' .. token .. ' d' .. expires, head, 't' .. next_token .. ' q' .. ticket)
  call('PEXPIRE', key, format('%d', math.max(math.ceil(length / 1000), waiters > 1 and SESSION_TTL_MS or 0)))
  redis.pcall('PUBLISH', sub(key, 1, tonumber(prefix)) .. client,
    next_token .. ' held ' .. NOW .. ' ' .. NOW .. ' ' .. NOW .. ' ' .. deadline)
  return 'done - ' .. NOW
end
