-- Shortcuts, as in uncontended.lua, for the two steps of a busy exclusive lock.
-- The mode of a waiter starts at 49 in its member, and a holder's sequence at 77.
do
  -- Joining the queue behind an exclusive holder.
  local function join(key, token, request, header, holder, expires, waiters)
    if call('ZLEXCOUNT', key, '[t' .. token, '(t' .. token .. '!') > 0 then
      return false
    end
    local client = match(request, '^. %d+ %d+ %d+ %d+ (%S+)')
    local session = call('ZRANGEBYLEX', key, '[s' .. client, '(s' .. client .. '!')[1]
    local first, count = NOW, 0
    if session then
      local alive
      alive, first, count = match(session, '(%d+) (%d+) (%d+)', #client + 3)
      if alive <= NOW then
        return false
      end
    end
    local alive = format('%016d', now + SESSION_TTL)
    waiters = format('%d', waiters + 1)
    call('ZADD', key,
      '0', 'q' .. NOW .. token .. ' w 0 0 0 ' .. request,
      '0', 't' .. token .. ' q' .. NOW,
      '0', format('s%s %s %s %d', client, alive, first, count + 1),
      '0', '#interlock 1 ' .. NOW .. ' 1 1 0 ' .. waiters .. ' ')
    call('ZREM', key, header, session or '')
    if expires < alive then
      call('PEXPIRE', key, SESSION_MS)
    end
    local owner = match(holder, '^%d+ x 0 0 %d+ %d+ %S+ (%S*)', 77)
    return 'queued ' .. NOW .. ' ' .. NOW .. ' 0 ' .. expires .. ' ' .. waiters .. ' 0 ' .. owner
  end

  -- Releasing an exclusive hold to a live waiter that wants the same.
  local function hand_over(key, token, header, holder, expires, head, waiters)
    local request, ttl, prefix, client = match(head, '^(x 0 0 (%d+) (%d+) (%S+) .*)', 49)
    local session = client and call('ZRANGEBYLEX', key, '[s' .. client, '(s' .. client .. '!')[1]
    if not session then
      return false
    end
    local ticket, heir = sub(head, 2, 17), sub(head, 18, 39)
    local alive, first, count = match(session, '(%d+) (%d+) (%d+)', #client + 3)
    local left = math.min(alive - now, ttl * 1000)
    if left < HEARTBEAT or ticket < first then
      return false
    end
    local deadline = format('%016d', now + left)
    local new_header = '#interlock 1 ' .. NOW .. format(' 1 1 0 %d ', waiters - 1)
    local added = redis.pcall('ZADD', key,
      '0', 'd' .. deadline .. heir .. ' h ' .. NOW .. ' ' .. NOW .. ' 0 ' .. request,
      '0', 't' .. heir .. ' d' .. deadline,
      '0', new_header,
      '0', count == '1' and new_header or format('s%s %s %s %d', client, alive, first, count - 1))
    if type(added) == 'table' then
      return false
    end
    call('ZREM', key, header, holder, 't' .. token .. ' d' .. expires, head, 't' .. heir .. ' q' .. ticket, session)
    call('PEXPIRE', key, waiters == '1' and format('%d', left / 1000 + 1) or SESSION_MS)
    redis.pcall('PUBLISH', sub(key, 1, tonumber(prefix)) .. client,
      heir .. ' held ' .. NOW .. ' ' .. NOW .. ' ' .. NOW .. ' ' .. deadline)
    return 'done'
  end

  local answered = true
  for i = 1, #KEYS do
    local key, line = KEYS[i], ARGV[i]
    local name, token, number, start = match(line, '^(%l+) (%S+) (%d+) ?()')
    if not replies[i] and (name == 'acquire' or name == 'release' and number == '0') then
      leading = #KEYS == 1 and leading or redis.pcall('ZRANGE', key, '0', '2')
      -- Both need a live exclusive holder, and a clock that has passed the last stamp.
      local header, holder = leading[1], leading[2]
      local last, waiters = match(holder and header or '', '^#interlock 1 (%d+) 1 1 0 (%d+) $')
      local expires = last and sub(holder, 2, 17)
      if last and last < NOW and expires > NOW then
        if name == 'acquire' and tonumber(waiters) < tonumber(number) then
          replies[i] = join(key, token, sub(line, start), header, holder, expires, waiters)
        elseif name == 'release' and waiters ~= '0' and sub(holder, 18, 41) == token .. ' h' then
          replies[i] = hand_over(key, token, header, holder, expires, leading[3], waiters)
        end
      end
    end
    answered = answered and replies[i]
  end
  if answered then
    return replies
  end
end
