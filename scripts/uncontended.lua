-- Lua builds every function anew on each call, which costs more than the common
-- cases do. So this file and contended.lua answer those before the rest is defined.
-- Both are mere shortcuts: each case does exactly what operations.lua would, or
-- writes nothing and leaves the reply false. The model check runs with and without them.
--
-- Here: taking a lock that has no key, and releasing one that nobody else uses.

local members -- the first three of the key last looked at
do
  local answered = true
  for i = 1, #KEYS do
    local key, line, reply = KEYS[i], ARGV[i], false
    local name = sub(line, 1, 7)
    members = (name == 'acquire' or name == 'release') and redis.pcall('ZRANGE', key, '0', '2')

    if name == 'acquire' and not members[1] and not members.err then
      local token, start, mode, permits, ttl = match(line, '^(%S+) %d+ ()(.) (%d+) %d+ (%d+)', 9)
      local stamp, deadline = format('%016d', now), format('%016d', now + ttl * 1000)
      call('ZADD', key,
        '0', 'd' .. deadline .. token .. ' h ' .. stamp .. ' ' .. stamp .. ' 0 ' .. sub(line, start),
        '0', 't' .. token .. ' d' .. deadline,
        '0', '#interlock 1 ' .. stamp .. (mode == EXCLUSIVE and ' 1 1 ' or ' 0 1 ') .. permits .. ' 0 ')
      call('PEXPIRE', key, ttl)
      reply = 'held ' .. stamp .. ' ' .. stamp .. ' ' .. stamp .. ' ' .. deadline

    elseif name == 'release' and members[2] and sub(line, 31) == ' 0' then
      local last, holder = match(members[1], '^#interlock 1 (%d+) %d 1 %d+ 0 $'), members[2]
      if last and tonumber(last) < now and tonumber(sub(holder, 2, 17)) > now
        and sub(holder, 18, 41) == sub(line, 9, 31) .. HOLDING then
        call('DEL', key)
        reply = 'done'
      end
    end
    replies[i], answered = reply, answered and reply
  end
  if answered then
    return replies
  end
end
