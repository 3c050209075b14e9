-- Sets a capacity that replaces that of every request, and serves the queue.
--
--   token       of this call, so that a tombstone can stop its late attempts
--   not_after   the time from which this attempt does nothing
--   capacity
--   length      for how many microseconds; 0 removes the setting
--
-- Replies done, late, foreign or wrong. A repeat sets it again from its own time. Cost: O(log n).

--include format
--include clock
--include common
--include admission
--include late

local token, not_after, capacity, length = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])

if is_late(token, not_after) then
  return reply('late')
end
local trailer = get_trailer()
if length > 0 or trailer.capacity_ends > 0 then
  trailer.capacity, trailer.capacity_ends, trailer.changed = capacity, now + length, true
  lock.changes_soon = length > 0 and length < HEARTBEAT_INTERVAL
end
advance()
return finish('done')
