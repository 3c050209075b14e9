-- Returns the server's time in microseconds, or else nil and the error that the script must reply with.
-- A script calls this once, so that all of its deadlines, tickets and fences come from one reading.
local function read_clock()
  local clock = redis.pcall('TIME')
  if clock.err then
    -- The client knows this text, and reports it at once.
    return nil, redis.error_reply('ERR interlock: scripts may not call TIME: ' .. clock.err)
  end
  return clock[1] * 1000000 + clock[2]
end
