-- Tells the observers of an election to read it again.
-- On a Cluster, an observer has only a plain subscription at first, or if its user may not have a sharded one.
local function announce(channel, sharded)
  if sharded == '1' then
    redis.pcall('SPUBLISH', channel, '')
  end
  redis.pcall('PUBLISH', channel, '')
end
