-- Tries each command that the other scripts need, in a way that writes nothing. KEYS[1] must not exist.
--
--   channel   where to publish an empty message
--   holders   the channel that holders join after a lost connection
--
-- Replies with a list: the key as Redis got it, the server's time in microseconds or 0, the error
-- of publishing to holders or '', and then the name and the error of each command that failed.
-- It may be repeated. Cost: O(1).

local key = KEYS[1]
local channel = ARGV[1]
local holders = ARGV[2]
local reply = { key, '0', '' }

local function try(name, ...)
  local result = redis.pcall(name, ...)
  if type(result) == 'table' and result.err then
    reply[#reply + 1] = name
    reply[#reply + 1] = result.err
    return
  end
  return result
end

local clock = try('TIME')
if clock then
  reply[2] = string.format('%d', clock[1] * 1000000 + clock[2])
end
-- ZADD is the first write, because Redis refuses only the first one when its memory is full.
try('ZADD', key, 'XX', '0', 'member')
try('SET', key, 'value', 'XX')
try('ZREM', key, 'member')
try('PEXPIRE', key, '1')
try('PERSIST', key)
try('DEL', key)
try('TYPE', key)
try('PTTL', key)
try('GET', key)
try('MGET', key)
try('ZRANGE', key, '0', '0')
try('ZRANGEBYLEX', key, '-', '+')
try('ZREVRANGEBYLEX', key, '+', '-')
try('ZLEXCOUNT', key, '-', '+')
try('PUBLISH', channel, '')
-- An ACL rule that lets a user publish there also lets it subscribe. Subscribing would make a new server look used.
local subscribers = redis.pcall('PUBLISH', holders, '')
if type(subscribers) == 'table' and subscribers.err then
  reply[3] = subscribers.err
end
try('SPUBLISH', key, '')
-- go-redis sends these itself. They are tried here because they would change a connection that it goes on using.
try('ASKING')
try('READONLY')
try('SELECT', '0')
return reply
