-- Tells the observers of an election to read it again. It reads and writes nothing.
--
--   channel
--   sharded   1 to use sharded pub/sub too
--
-- Replies done. A repeat tells them again. Cost: O(observers).

--include announce

local channel = ARGV[2]
local sharded = ARGV[3]

announce(channel, sharded)
return 'done'
