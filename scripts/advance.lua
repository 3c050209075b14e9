-- Continues to remove expired entries and to admit waiters, after a call that ran out of steps.
-- It takes no arguments.
--
-- Replies done, foreign or wrong. A repeat continues further. Cost: O(log n) for each step.

--include format
--include clock
--include common
--include admission

advance()
return finish('done')
