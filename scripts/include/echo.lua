-- Tests whether a grant message would reach a client. The name of its channel begins with the key's prefix.
-- If the key has another length than the client says, a hook has rewritten it, and that name would be wrong.
local function test_channel(prefix, client, key_length, echo)
  if #key ~= tonumber(key_length) then
    lock.publish_failed = true
  elseif echo == '1' then
    notify({ token = '', prefix = prefix, client = client }, '')
  end
end
