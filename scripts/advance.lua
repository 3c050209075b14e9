-- Continues to remove expired entries and to admit waiters, after a call that ran out of steps.
-- It takes no arguments.
--
-- Replies done, foreign or wrong. A repeat continues further. Cost: O(log n) for each step.

--include clock
--include admission

local key = KEYS[1]

local now, clock_error = read_clock()
if not now then
  return clock_error
end
local lock, refusal = open_lock(key, now, NO_FLAGS, in_grace, keeps_key)
if not lock then
  return refusal
end

advance(lock)
return finish(lock, 'done')
