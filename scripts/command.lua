-- Runs the one command of a Lease.Do. It takes the place of the caller's script in guard.lua.
--
--   KEYS   the command's key
--   ARGV   the protocol, 2 or 3, whose form the reply must have; the command's name in lower case; its other arguments
--
-- Replies  {'value', reply}    what the command returned, with any integer above 2^53 rounded
--          {'integer', text}   a counter that is too large for a Lua number
--          the command's own error

local protocol = ARGV[1]
local name = ARGV[2]

if protocol == '3' then
  redis.setresp(3)
end
-- With pcall, an error keeps the text that the plain command would have.
local reply = redis.pcall(name, KEYS[1], unpack(ARGV, 3))
if type(reply) == 'table' and reply.err then
  return reply
end

if protocol == '3' then
  -- A null of RESP3 is nil in Lua, which would end the list early. Under RESP2, false is sent as a null.
  redis.setresp(2)
  if name == 'zmscore' or name == 'geopos' then
    for i = 1, #ARGV - 2 do
      reply[i] = reply[i] or false
    end
  end
end

if type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 then
  -- Redis stores a counter as text, which has the digits that Lua has lost.
  local text
  if name == 'incr' or name == 'incrby' or name == 'decr' or name == 'decrby' then
    text = redis.pcall('GET', KEYS[1])
  elseif name == 'hincrby' then
    text = redis.pcall('HGET', KEYS[1], ARGV[3])
  end
  if type(text) == 'string' then
    return { 'integer', text }
  end
end
return { 'value', reply or false }
