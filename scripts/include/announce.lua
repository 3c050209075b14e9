-- Tells the observers of an election to read it again. Those of earlier releases have only a plain subscription.
local function announce(channel, sharded)
  if sharded == '1' then
    redis.pcall('SPUBLISH', channel, '')
  end
  redis.pcall('PUBLISH', channel, '')
end
