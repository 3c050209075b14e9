-- Continues where a call ran out of steps. It takes no arguments.
--
-- Replies done, foreign or wrong. A repeat continues further. Cost: O(log n) a step.

--include clock
--include admission

settle()
return finish('done')
