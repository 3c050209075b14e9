-- Releases an exclusive hold: to nobody, or to a live waiter that wants the same for longer than a heartbeat.
local function hand_over()
  local waiters, expires, header, holder, head = plainly_held('2')
  if not head or sub(holder, TOKEN_STARTS, PLACE_ENDS + 2) ~= token .. ' h' then
    return
  elseif waiters == 0 then
    call('DEL', key)
    return 'done - ' .. NOW
  end
  local ticket, heir = sub(head, 2, TIME_ENDS), sub(head, TOKEN_STARTS, PLACE_ENDS)
  local request, ttl, prefix, client = match(head, '^q%S+ w 0 0 0 (x 0 0 (%d+) (%d+) (%S+) .*)')
  local session = client and session_member(client)
  local lapses, first, count = match(session or '', '^%S+ (%d+) (%d+) (%d+)')
  local length = lapses and math.min(tonumber(lapses) - now, tonumber(ttl) * 1000)
  if not length or length < HEARTBEAT or ticket < first then
    return
  end
  local deadline = format('%016d', now + length)
  local new_header = '#interlock 1 ' .. NOW .. format(' 1 1 0 %d ', waiters - 1)
  local new_session = count ~= '1'
    and 's' .. client .. ' ' .. lapses .. ' ' .. first .. format(' %d', tonumber(count) - 1)
  local added = redis.pcall('ZADD', key, '0', new_header, '0', new_session or new_header,
    '0', 'd' .. deadline .. heir .. ' h ' .. NOW .. ' ' .. NOW .. ' 0 ' .. request,
    '0', 't' .. heir .. ' d' .. deadline)
  if type(added) == 'table' then
    return -- The engine knows what to do when memory is full.
  end
  call('ZREM', key, header, session, holder, 't' .. token .. ' d' .. expires, head, 't' .. heir .. ' q' .. ticket)
  call('PEXPIRE', key, format('%d', math.max(math.ceil(length / 1000), waiters > 1 and SESSION_MS or 0)))
  redis.pcall('PUBLISH', sub(key, 1, tonumber(prefix)) .. client,
    heir .. ' held ' .. NOW .. ' ' .. NOW .. ' ' .. NOW .. ' ' .. deadline)
  return 'done - ' .. NOW
end
