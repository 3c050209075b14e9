-- Tells the observers of an election to read it again. It reads and writes nothing.
--
--   channel
--
-- Replies done. A repeat tells them again. Cost: O(observers).

redis.pcall('PUBLISH', ARGV[2], '')
return 'done'
