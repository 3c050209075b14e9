-- Lua builds every function anew on each call, which costs more than the common
-- cases do. So this file and contended.lua answer those before the rest is defined.
-- Both are mere shortcuts: each case does exactly what operations.lua would, or
-- writes nothing and leaves the reply false. The model check runs with and without them.
--
-- Here: taking a lock that has no key, and releasing or renewing one that nobody else uses.

-- Tokens and times have fixed widths, and sub is cheaper than match. In a holder's
-- member, 2-17 is the deadline, 18-39 the token, 41 the state, and the stamp starts at 43.

local leading -- the first three members of the key last read
do
  local answered = true
  -- What follows the token in the latest acquire, and what was derived from it.
  -- The acquires of one call mostly differ in their tokens alone.
  local asked, ttl, deadline, entry, header, held

  for i = 1, #KEYS do
    local key, line, reply = KEYS[i], ARGV[i], false
    local name, token, rest = sub(line, 1, 7), sub(line, 9, 30), sub(line, 32)

    if name == 'acquire' and call('EXISTS', key) == 0 then
      if rest ~= asked then
        local start, mode, permits
        start, mode, permits, ttl = match(rest, ' ()(.) (%d+) %d+ (%d+)')
        asked, deadline = rest, format('%016d', now + ttl * 1000)
        entry = ' h ' .. NOW .. ' ' .. NOW .. ' 0 ' .. sub(rest, start)
        header = '#interlock 1 ' .. NOW .. (mode == EXCLUSIVE and ' 1 1 ' or ' 0 1 ') .. permits .. ' 0 '
        held = 'held ' .. NOW .. ' ' .. NOW .. ' ' .. NOW .. ' ' .. deadline
      end
      call('ZADD', key, '0', header, '0', 'd' .. deadline .. token .. entry, '0', 't' .. token .. ' d' .. deadline)
      call('PEXPIRE', key, ttl)
      reply = held

    elseif name == 'release' and rest == '0' then
      leading = redis.pcall('ZRANGE', key, '0', '2')
      local last, holder = leading[2] and match(leading[1], '^#interlock 1 (%d+) . 1 %d+ 0 $'), leading[2]
      if last and last < NOW and sub(holder, 2, 17) > NOW and sub(holder, 18, 41) == token .. ' h' then
        call('DEL', key)
        reply = 'done'
      end

    elseif sub(name, 1, 5) == 'keep ' then
      local keeper, stamp, extension, max_hold, terms = match(line, '^(%S+) (%d+) (%d+) (%d+) (%d+ .) ', 6)
      leading = redis.pcall('ZRANGE', key, '0', '2')
      local last = leading[3] and match(leading[1], '^#interlock 1 (%d+) . 1 %d+ 0 $')
      local holder, ends = leading[2], now + tonumber(extension)
      if last and last < NOW and sub(holder, 18, 41) == keeper .. ' h' then
        local old, new = sub(holder, 2, 17), format('%016d', ends)
        local granted, fence, held_terms, first_ttl = match(holder, '^(%d+) (%d+) (%d+ .) %d+ %d+ (%d+)', 43)
        local length = ends - tonumber(granted)
        -- Only a plain renewal: the same terms, and a later deadline within the limits.
        if old > NOW and new > old and terms == held_terms and tonumber(stamp) == tonumber(granted)
          and length >= first_ttl * 1000 and (max_hold == '0' or length <= tonumber(max_hold)) then
          local added = redis.pcall('ZADD', key,
            '0', 'd' .. new .. sub(holder, 18), '0', 't' .. keeper .. ' d' .. new)
          if added == 2 then
            call('ZREM', key, holder, leading[3])
            call('PEXPIRE', key, format('%d', math.ceil(extension / 1000)))
            reply = 'held ' .. NOW .. ' ' .. granted .. ' ' .. fence .. ' ' .. new
          end
        end
      end
    end
    replies[i], answered = reply, answered and reply
  end
  if answered then
    return replies
  end
end
