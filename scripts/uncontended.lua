-- The two commonest cases: taking a lock that has no key, and releasing one that
-- nobody else uses. They do what operations.lua would, but Lua builds every
-- function anew on each call, so answering before the rest is defined saves that.
do
  local function acquire(key, line)
    local token, mode, request, permits, ttl = match(line, '^acquire (%S+) %d+ (.) ((%d+) %d+ (%d+) .*)')
    if not token or call('EXISTS', key) == 1 then
      return false
    end
    local deadline = now + tonumber(ttl)
    local fence, ends = format('%d', now), format('%016d', deadline)
    local grant = fence .. ' ' .. fence .. ' ' .. ends
    call('ZADD', key,
      '0', 't' .. token .. ' h ' .. grant .. ' 0 ' .. mode .. ' ' .. request,
      '0', 'd' .. ends .. token,
      '0', VERSION .. fence .. (mode == EXCLUSIVE and ' 1 1 ' or ' 0 1 ') .. permits .. ' 0 0 ')
    expire_at(key, deadline)
    return 'held ' .. fence .. ' ' .. grant
  end

  local function release(key, line)
    local token = match(line, '^release (%S+) 0$')
    if not token then
      return false
    end
    local members = redis.pcall('ZRANGE', key, '0', '1')
    local last = members[2] and match(members[1], '^#interlock 1 (%d+) %d 1 %d+ 0 ')
    if not last or sub(members[2], 18) ~= token
      or tonumber(sub(members[2], 2, 17)) <= now or tonumber(last) >= now then
      return false
    end
    call('DEL', key)
    return 'done'
  end

  local answered = true
  for i = 1, #KEYS do
    replies[i] = acquire(KEYS[i], ARGV[i]) or release(KEYS[i], ARGV[i])
    answered = answered and replies[i]
  end
  if answered then
    return replies
  end
end
