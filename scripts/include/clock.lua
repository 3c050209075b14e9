-- The server's time in microseconds. It is read once in each call.
local clock = redis.pcall('TIME')
if clock.err then
  -- The client knows this text, and reports it at once.
  return redis.error_reply('ERR interlock: scripts may not call TIME: ' .. clock.err)
end
local now = clock[1] * 1000000 + clock[2]
local now_text = format(DIGITS, now)
