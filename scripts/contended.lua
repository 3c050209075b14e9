-- Shortcuts, as in uncontended.lua, for the two steps of a busy exclusive lock.
do
  local stamp = format('%016d', now)

  -- Joining the queue behind an exclusive holder.
  local function join(key, token, request, header, holder, expires, waiters)
    if call('ZLEXCOUNT', key, '[t' .. token, '(t' .. token .. '!') > 0 then
      return
    end
    local client = 's' .. match(request, '^. %d+ %d+ %d+ %d+ (%S+)')
    local session = call('ZRANGEBYLEX', key, '[' .. client, '(' .. client .. '!')[1]
    local first, count = stamp, 0
    if session then
      local alive
      alive, first, count = match(session, ' (%d+) (%d+) (%d+)')
      if tonumber(alive) <= now then
        return
      end
    end
    waiters = format('%d', waiters + 1)
    call('ZADD', key,
      '0', 'q' .. stamp .. token .. ' w 0 0 0 ' .. request,
      '0', 't' .. token .. ' q' .. stamp,
      '0', format('%s %d %s %d', client, now + SESSION_TTL, first, count + 1),
      '0', '#interlock 1 ' .. stamp .. ' 1 1 0 ' .. waiters .. ' ')
    call('ZREM', key, header, session or '')
    if tonumber(expires) < now + SESSION_TTL then
      call('PEXPIRE', key, format('%d', SESSION_TTL / 1000))
    end
    local owner = match(holder, ' x 0 0 %d+ %d+ %S+ (%S*)', 40)
    return 'queued ' .. stamp .. ' ' .. stamp .. ' 0 ' .. expires .. ' ' .. waiters .. ' 0 ' .. owner
  end

  -- Releasing an exclusive hold to a live waiter that wants the same.
  local function hand_over(key, token, header, holder, expires, head, waiters)
    local request, ttl, prefix, client = match(head, '^(x 0 0 (%d+) (%d+) (%S+) .*)', 49)
    local session = client and call('ZRANGEBYLEX', key, '[s' .. client, '(s' .. client .. '!')[1]
    if not session then
      return
    end
    local ticket, heir = sub(head, 2, 17), sub(head, 18, 39)
    local alive, first, count = match(session, ' (%d+) (%d+) (%d+)')
    local left = math.min(alive - now, ttl * 1000)
    if left < HEARTBEAT or tonumber(ticket) < tonumber(first) then
      return
    end
    local deadline = format('%016d', now + left)
    local new_header = format('#interlock 1 %s 1 1 0 %d ', stamp, waiters - 1)
    local added = redis.pcall('ZADD', key,
      '0', 'd' .. deadline .. heir .. ' h ' .. stamp .. ' ' .. stamp .. ' 0 ' .. request,
      '0', 't' .. heir .. ' d' .. deadline,
      '0', new_header,
      '0', count == '1' and new_header or format('s%s %s %s %d', client, alive, first, count - 1))
    if type(added) == 'table' then
      return
    end
    call('ZREM', key, header, holder, 't' .. token .. ' d' .. expires, head, 't' .. heir .. ' q' .. ticket, session)
    call('PEXPIRE', key, format('%d', waiters == '1' and left / 1000 + 1 or SESSION_TTL / 1000))
    redis.pcall('PUBLISH', sub(key, 1, tonumber(prefix)) .. client,
      heir .. ' held ' .. stamp .. ' ' .. stamp .. ' ' .. stamp .. ' ' .. deadline)
    return 'done'
  end

  local function shortcut(key, line)
    local name, token, number, start = match(line, '^(%l+) (%S+) (%d+) ?()')
    if name ~= 'acquire' and name ~= 'release' then
      return
    elseif #KEYS > 1 then
      members = redis.pcall('ZRANGE', key, '0', '2')
    end
    -- Both need a live exclusive holder, and a clock that has passed the last stamp.
    local header, holder, head = members[1], members[2], members[3]
    local last, waiters = match(holder and header or '', '^#interlock 1 (%d+) 1 1 0 (%d+) $')
    local expires = last and sub(holder, 2, 17)
    if not last or tonumber(last) >= now or tonumber(expires) <= now then
      return
    elseif name == 'acquire' and tonumber(waiters) < tonumber(number) then
      return join(key, token, sub(line, start), header, holder, expires, waiters)
    elseif name == 'release' and number == '0' and waiters ~= '0' and sub(holder, 18, 41) == token .. ' h' then
      return hand_over(key, token, header, holder, expires, head, waiters)
    end
  end

  local answered = true
  for i = 1, #KEYS do
    replies[i] = replies[i] or shortcut(KEYS[i], ARGV[i]) or false
    answered = answered and replies[i]
  end
  if answered then
    return replies
  end
end
