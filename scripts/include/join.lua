-- Queues a request that has no ticket, and asks for neither an echo nor a record.
local function join(limit)
  local waiters, expires, header, holder = simple_exclusive_hold('1')
  if not waiters or waiters >= limit then
    return
  end
  local owner = match(holder, '^%S+ h %d+ %d+ %d+ x %d+ %d+ %d+ %d+ %S+ (%S*)')
  local token_prefix = 't' .. sub(token, 1, TOKEN_PREFIX_LENGTH)
  if not owner or call('ZLEXCOUNT', key, '[' .. token_prefix, '(' .. token_prefix .. '~') > 0 then
    return
  end
  local client = match(params, '^. %d+ %d+ %d+ %d+ (%S+)')
  local session = session_member(client)
  local first, count = NOW, '0'
  if session then
    first, count = match(session, '^%S+ %d+ (%d+) (%d+)')
  end
  if not first then
    return -- The engine reports the damage.
  end
  local session_ends, position = format('%016d', now + SESSION_TTL_MS * 1000), format('%d', waiters + 1)
  call('ZADD', key,
    '0', '#interlock 1 ' .. NOW .. ' 1 1 0 ' .. position .. ' ',
    '0', 'q' .. NOW .. token .. ' w 0 0 0 ' .. params,
    '0', 't' .. token .. ' q' .. NOW,
    '0', 's' .. client .. ' ' .. session_ends .. ' ' .. first .. format(' %d', tonumber(count) + 1))
  call('ZREM', key, header, session or '')
  if expires < session_ends then
    call('PEXPIRE', key, SESSION_TTL_MS)
  end
  return (standalone and 'queued -s ' or 'queued - ')
    .. NOW .. ' ' .. NOW .. ' ' .. expires .. ' ' .. position .. ' ' .. owner
end
