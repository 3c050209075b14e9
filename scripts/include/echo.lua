-- Tests whether a client would hear of a grant. The channel is cut from the key, so
-- a key that is not as long as the client sent it was rewritten, and leads elsewhere.
local function test_channel(prefix, client, key_length, echo)
  if #key ~= tonumber(key_length) then
    lock.unheard = true
  elseif echo == '1' then
    notify({ token = '', prefix = prefix, client = client }, '')
  end
end
