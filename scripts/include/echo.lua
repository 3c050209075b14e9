--include admission

-- Tests whether a grant message would reach a client. The name of its channel begins with the key's prefix.
-- If the key has another length than the client says, a hook has rewritten it, and that name would be wrong.
local function test_channel(lock, entry, key_length, echo)
  if #lock.key ~= key_length then
    lock.publish_failed = true
  elseif echo then
    notify(lock, { token = '', prefix = entry.prefix, client = entry.client, params = entry.params }, '')
  end
end
