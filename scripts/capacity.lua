-- Sets a capacity that replaces that of every request, and serves the queue.
--
--   token       of this call, so that a tombstone can stop its late attempts
--   not_after   the time from which this attempt does nothing
--   capacity
--   length      for how many microseconds; 0 removes the setting
--
-- Replies done, late, foreign or wrong. A repeat sets it again from its own time. Cost: O(log n).

--include clock
--include admission
--include late

local key = KEYS[1]
local token = ARGV[2]
local not_after = tonumber(ARGV[3])
local capacity = tonumber(ARGV[4])
local length = tonumber(ARGV[5])

local now, clock_error = read_clock()
if not now then
  return clock_error
end
local lock, refusal = open_lock(key, now, NO_FLAGS, in_grace, keeps_key)
if not lock then
  return refusal
end

if is_late(lock, token, not_after) then
  return reply(lock, 'late')
end
local trailer = get_trailer(lock)
if length > 0 or trailer.capacity_ends > 0 then
  trailer.capacity = capacity
  trailer.capacity_ends = now + length
  trailer.changed = true
  lock.changes_soon = length > 0 and length < HEARTBEAT_INTERVAL
end
advance(lock)
return finish(lock, 'done')
