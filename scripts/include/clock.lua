-- The key, and the server's time in microseconds. The time is read once in each call.
--
-- Always use '%d' to turn a number into text: tostring and .. round it to 14 digits.
-- Give it only whole numbers, because Lua 5.4 raises an error on a fraction.

local key, call, format, sub, tonumber = KEYS[1], redis.call, string.format, string.sub, tonumber
local clock = redis.pcall('TIME')
if clock.err then
  -- The client knows this text, and reports it at once.
  return redis.error_reply('ERR interlock: scripts may not call TIME: ' .. clock.err)
end
local now = tonumber(clock[1]) * 1000000 + tonumber(clock[2])
