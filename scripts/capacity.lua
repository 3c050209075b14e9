-- Sets the capacity that replaces every request's own, and serves the queue.
--
--   token      of this call, for a mark
--   void       the time from which this copy changes nothing
--   capacity
--   length     for how many microseconds; 0 removes the setting
--
-- Replies done, late, foreign or wrong. A repeat sets it again from its own time. Cost: O(log n).

--include clock
--include admission
--include late

local token, void, capacity, length = ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])

if is_late(token, void) then
  return reply('late')
end
local trailer = get_trailer()
if length > 0 or trailer.capacity_ends > 0 then
  trailer.capacity, trailer.capacity_ends, trailer.changed = capacity, now + length, true
  lock.brief = length > 0 and length < HEARTBEAT
end
settle()
return finish('done')
