-- Queues a request that brings no ticket, and wants neither an echo nor a record.
local function join(limit)
  local waiters, expires, header, holder = plainly_held('1')
  if not waiters or waiters >= limit then
    return
  end
  local owner = match(holder, '^%S+ h %d+ %d+ %d+ x %d+ %d+ %d+ %d+ %S+ (%S*)')
  local family = 't' .. sub(token, 1, FAMILY_LENGTH)
  if not owner or call('ZLEXCOUNT', key, '[' .. family, '(' .. family .. '~') > 0 then
    return
  end
  local client = match(request, '^. %d+ %d+ %d+ %d+ (%S+)')
  local session = session_member(client)
  local first, count = NOW, '0'
  if session then
    first, count = match(session, '^%S+ %d+ (%d+) (%d+)')
  end
  if not first then
    return -- The engine reports the damage.
  end
  local lapses, position = format('%016d', now + SESSION_MS * 1000), format('%d', waiters + 1)
  call('ZADD', key,
    '0', '#interlock 1 ' .. NOW .. ' 1 1 0 ' .. position .. ' ',
    '0', 'q' .. NOW .. token .. ' w 0 0 0 ' .. request,
    '0', 't' .. token .. ' q' .. NOW,
    '0', 's' .. client .. ' ' .. lapses .. ' ' .. first .. format(' %d', tonumber(count) + 1))
  call('ZREM', key, header, session or '')
  if expires < lapses then
    call('PEXPIRE', key, SESSION_MS)
  end
  return (standalone and 'queued -s ' or 'queued - ')
    .. NOW .. ' ' .. NOW .. ' ' .. expires .. ' ' .. position .. ' ' .. owner
end
