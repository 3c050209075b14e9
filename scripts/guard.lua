-- Goes before a caller's script, and ends the call unless every lease is a live holder. It writes nothing.
--
-- It takes these off the end of KEYS and ARGV, so that the caller's script sees only its own:
--
--   KEYS   the key of each lock
--   ARGV   for each lock its token, mode and fence; and then the number of locks
--
-- This is the one call with several keys. The locks go last, because a sharding proxy sends a script
-- to the server of its first key. So it runs where the data is, and a lock on another shard is absent.
--
-- Errors   INTERLOCK <token> absent    this server has no live holder with the token
--          INTERLOCK <token> changed   it has one, with another mode or fence
-- It is never repeated. Cost: O(log n) for each lock.
--
-- scripts.go joins it into one line, which keeps the line numbers of the
-- caller's script. So a comment here must have a line of its own.

do
  --include format
  --include clock

  local function find_member(lock_key, prefix)
    return call('ZRANGEBYLEX', lock_key, '[' .. prefix, '(' .. prefix .. '~')[1] or ''
  end

  -- Returns the mode and the fence of a token's hold, if that is live.
  local function live_hold(lock_key, token)
    local kind = call('TYPE', lock_key).ok
    if kind == 'string' then
      local holder, stamp, deadline = match(call('GET', lock_key), THIN_PATTERN)
      if holder == token and tonumber(deadline) > now then
        return EXCLUSIVE, stamp
      end
    elseif kind == 'zset' then
      local deadline = match(find_member(lock_key, 't' .. token), ' d(%d+)$')
      if deadline and tonumber(deadline) > now then
        local member = find_member(lock_key, 'd' .. deadline .. token)
        local state, _, fence, _, params_start = match(member, ENTRY_PATTERN, TOKEN_END + 1)
        if state == HOLDING then
          return sub(member, params_start, params_start), fence
        end
      end
    end
  end

  for _ = 1, tonumber(table.remove(ARGV)) do
    local fence = table.remove(ARGV)
    local mode = table.remove(ARGV)
    local token = table.remove(ARGV)
    local held_mode, held_fence = live_hold(table.remove(KEYS), token)
    if not held_mode then
      return redis.error_reply('INTERLOCK ' .. token .. ' absent')
    end
    if tonumber(held_fence) ~= tonumber(fence) or held_mode ~= mode then
      return redis.error_reply('INTERLOCK ' .. token .. ' changed')
    end
  end
end
