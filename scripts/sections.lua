-- Shows Check the sections of INFO that the grace period reads, as a script gets them. KEYS[1] only chooses the server.
--
-- Replies with a list: the sections replication and memory. One that fails is a "-" and the error. It may be repeated. Cost: O(1).

local function read_section(name)
  local text = redis.pcall('INFO', name)
  if type(text) == 'string' then
    return text
  end
  return '-' .. (type(text) == 'table' and text.err or 'the reply is no text')
end

return { read_section('replication'), read_section('memory') }
