-- Runs a caller's script if every lease is a live holder. The guard itself changes nothing.
--
-- It takes these off the end of KEYS and ARGV, so that the caller's script sees only its own:
--
--   KEYS   the key of each lock
--   ARGV   for each lock its token, mode, fence and number; and then the number of locks
--
-- This is the one call with several keys. The locks go last, because a sharding proxy sends a script
-- to the server of its first key. So it runs where the data is, and a lock on another shard is absent.
--
-- Replies  {token, 'refused', 'absent'}    this server has no live holder with the token
--          {token, 'refused', 'changed'}   it has one, with another mode or fence
--          {token, 'refused', 'outdated'}  the hold's note "writes" is above the number
--          {token, 'error', text}          the script ran, and returned or raised an error
--          anything else                   the script's own reply
--
-- The script's errors are not error replies, because clients act on those: after one that begins with MOVED
-- or LOADING, they would run it again. So an error reply always means that nothing was written.
--
-- It runs at most once. Cost: O(log n) for each lock.
--
-- scripts.go joins it into one line, which keeps the line numbers of the
-- caller's script. So a comment here must have a line of its own.

-- The caller's script is defined outside of the block, so that it cannot see the guard's locals.
local interlock_run

do
  --include format
  --include clock
  --include notes
  local now, clock_error = read_clock()
  if not now then
    return clock_error
  end

  local function find_member(lock_key, prefix)
    return call('ZRANGEBYLEX', lock_key, '[' .. prefix, '(' .. prefix .. '~')[1] or ''
  end

  -- Returns the mode, the fence and the params of a token's hold, if that is live.
  local function live_hold(lock_key, token)
    local kind = call('TYPE', lock_key).ok
    if kind == 'string' then
      local holder, stamp, deadline, params = match(call('GET', lock_key), THIN_PATTERN)
      if holder == token and tonumber(deadline) > now then
        return EXCLUSIVE, stamp, params
      end
    elseif kind == 'zset' then
      local deadline = match(find_member(lock_key, 't' .. token), ' d(%d+)$')
      if deadline and tonumber(deadline) > now then
        local member = find_member(lock_key, 'd' .. deadline .. token)
        local state, _, fence, _, params_start = match(member, ENTRY_PATTERN, TOKEN_END + 1)
        if state == HOLDING then
          return sub(member, params_start, params_start), fence, member
        end
      end
    end
  end

  -- Only a write shows this, and the one here finds nothing to remove.
  local function is_replica(lock_key)
    local refusal = redis.pcall('ZREM', lock_key, '')
    if type(refusal) ~= 'table' then
      return false
    end
    if match(refusal.err, 'non local key') then
      -- Valkey says this in a Cluster. So does a primary whose key has moved, but that refuses a read too.
      return not redis.pcall('TYPE', lock_key).err
    end
    return match(refusal.err, 'READONLY ') ~= nil
  end

  local function failure(lock_key, token, kind, detail)
    if is_replica(lock_key) then
      -- Nothing was written, and this copy of the lock may be old. The error sends the client to the new primary.
      return redis.error_reply("READONLY You can't write against a read only replica.")
    end
    return { token, kind, detail }
  end

  -- Turns what the script has raised into an error with its line, as Redis would.
  local function describe(raised)
    if type(raised) ~= 'table' or type(raised.err) ~= 'string' then
      raised = { err = 'ERR ' .. tostring(raised) }
    end
    -- Level 4 is the script: above it are the function that raised the error, this one, and pcall.
    local _, position = pcall(error, '', 4)
    position = match(position, 'user_script:%d+')
    if not position then
      return raised
    end
    return { err = raised.err .. ' script: on @' .. position .. '.' }
  end

  -- After the loop these belong to the first lock, which is the one that a script's error names.
  local lock_key, token
  for _ = 1, tonumber(table.remove(ARGV)) do
    local number = table.remove(ARGV)
    local fence = table.remove(ARGV)
    local mode = table.remove(ARGV)
    token = table.remove(ARGV)
    lock_key = table.remove(KEYS)
    local held_mode, held_fence, params = live_hold(lock_key, token)
    if not held_mode then
      return failure(lock_key, token, 'refused', 'absent')
    end
    if tonumber(held_fence) ~= tonumber(fence) or held_mode ~= mode then
      return failure(lock_key, token, 'refused', 'changed')
    end
    if tonumber(number) < number_note(params, 'writes') then
      return failure(lock_key, token, 'refused', 'outdated')
    end
  end

  interlock_run = function(script)
    local _, reply = xpcall(script, describe)
    if type(reply) == 'table' and type(reply.err) == 'string' then
      return failure(lock_key, token, 'error', reply.err)
    end
    return reply
  end
end

-- wire.Guarded puts the caller's script in place of the inner call.
return interlock_run(function() GO.CallersScript() end)
