-- Does nothing, so that its frame can report on the server that has the key.
--
--   channel   unless it is empty, count the subscribers of this channel
--
-- Replies done <subscribers> 0 0 <the keys as they have arrived, joined by spaces>.
-- It may be repeated. Cost: O(subscribers).

--include format
--include clock

local channel = ARGV[2] or ''

local now, clock_error = read_clock()
if not now then
  return clock_error
end
-- Publishing counts them, and needs no permission that locks do not need anyway.
local subscribers = channel ~= '' and redis.pcall('PUBLISH', channel, '')
return format(REPLY_FORMAT, 'done', NO_FLAGS, now, type(subscribers) == 'number' and subscribers or 0, 0, 0) .. table.concat(KEYS, ' ')
