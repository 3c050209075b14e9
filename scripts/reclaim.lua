-- Puts back a hold that the server has lost in a restart or a failover. It does so only in the grace period.
-- The server may have an older state of the lock, with holders that have left since.
--
--   token
--   params       as for acquire, with the mode that the hold has now
--   not_after    the time from which this attempt does nothing
--   stamp, fence, sequence, deadline   as the holder knows them
--   least        microseconds from now before which the hold must not end, whatever this server's clock shows
--   broken       1 to put it back as a broken hold, which only keeps others out while its work stops
--
-- Replies   held <stamp> <fence> <deadline>
--           gone: the period is over, the hold was released or broken, or a later grant has replaced it
--           locked: it ran out of steps, and must be repeated
--           late, foreign or wrong
-- A repeat changes nothing. Cost: O(log n) for each holder that it removes.

--include clock
--include admission
--include late
--include record
--include broken
--include grant_name

local key = KEYS[1]
local token = ARGV[2]
local wanted = new_entry(token, ARGV[3])
local not_after = tonumber(ARGV[4])
wanted.state = HOLDING
wanted.stamp = tonumber(ARGV[5])
wanted.fence = tonumber(ARGV[6])
wanted.sequence = tonumber(ARGV[7])
local deadline = tonumber(ARGV[8])
local least = tonumber(ARGV[9])
if ARGV[10] == '1' then
  wanted.state = RELEASED
  wanted.params = wanted.params .. BROKEN_NOTE
end

local now, clock_error = read_clock()
if not now then
  return clock_error
end
local lock, refusal = open_lock(key, now, NO_FLAGS, in_grace, keeps_key)
if not lock then
  return refusal
end
if now >= not_after then
  return reply(lock, 'late')
end
advance(lock)
if not in_grace or is_late(lock, token, not_after) or is_late(lock, grant_name(wanted), not_after) then
  return finish(lock, 'gone')
end

local entry = live_entry(lock, token)
if entry and entry.state ~= WAITING and entry.stamp == wanted.stamp then
  local is_current = entry.mode == wanted.mode and entry.fence == wanted.fence
  if entry.state == RELEASED then
    return finish(lock, 'gone')
  elseif is_current or entry.sequence > wanted.sequence then
    return finish(lock, 'held', entry.stamp, entry.fence, entry.deadline)
  end
end
if entry then
  remove_with_record(lock, entry) -- The server has the token as a waiter, with an earlier grant, or from before its upgrade.
end

-- Readers and permits never conflict with each other here, even above the capacity. Some of those
-- that the server has may have left long ago, and they only keep newcomers out until they expire.
while lock.holders > 0 and (wanted.mode == EXCLUSIVE or lock.exclusive) do
  local other = first_holder(lock)
  if other.fence > wanted.fence and other.deadline > now then
    return finish(lock, 'gone')
  elseif not take_step(lock) then
    return finish(lock, 'locked')
  end
  remove_with_record(lock, other)
  -- It may have become a reader since, and can then reclaim its hold too.
  notify(lock, other, 'renew')
end

lock.last = max(lock.last, wanted.fence)
put_holder(lock, wanted, max(deadline, now + least))
return finish(lock, 'held', wanted.stamp, wanted.fence, wanted.deadline)
