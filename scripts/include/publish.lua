--include format

-- Sends a message to a client, and reports whether Redis allowed it. A user without channels
-- must still be able to lock, so errors are caught.
--
-- On a Cluster, PUBLISH goes to every node. So if the notes name a channel in the key's slot, that is tried
-- first. It has no subscriber while the slot moves, or before the client's subscription has begun.
local function publish(key, prefix, client, notes, message)
  local channel = sub(key, 1, tonumber(prefix)) .. client
  local _, note_end = string.find(notes, '&!shard=', 1, true)
  if note_end then
    local receivers = redis.pcall('SPUBLISH', channel .. match(notes, '[^&]*', note_end + 1), message)
    -- The subscriber may be a dead connection. A waiter would notice that, but a holder that is broken would not.
    if type(receivers) == 'number' and receivers > 0 and sub(message, -5) ~= ' gone' then
      return true
    end
  end
  return type(redis.pcall('PUBLISH', channel, message)) == 'number'
end
