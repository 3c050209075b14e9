-- Renews a client's session, which keeps all of its waiters alive. If the session
-- had expired, those of its waiters that are still in the queue keep their places.
--
--   client
--   prefix       the length of the key's prefix
--   key_length   as the client knows it, before any hook
--   echo         1 to publish an empty message to the client
--   notes        that say on which channel
--
-- Replies   alive <overtaken> <next change> <overtaken at> <head>, foreign or wrong
--           The flag l says that the session had expired, and r that the holder is the record of a Once.
--
-- <head> is the ticket and token of the first waiter, or empty if the client has no waiter. Redis
-- removes waiters only at the head, so a waiter that sorts before <head> has left the queue. It may also
-- have left if its ticket is at most <overtaken>, and it was last seen waiting no later than <overtaken at>.
-- A repeat renews the session from its own time. Cost: O(log n), whatever the number of waiters.

--include format
--include clock
--include common
--include admission
--include echo
--include record

local client, prefix, key_length, echo, notes = ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5] == '1', ARGV[6] or ''
local session = get_session(client)
if session then
  flags = session.deadline > now and '-' or '-l'
  session.deadline = now + SESSION_TTL
  put_session(client, session)
end
test_channel({ prefix = prefix, client = client, params = notes }, key_length, echo)
advance()
if lock.exclusive and record_kind(first_holder()) then
  flags = flags .. 'r'
end
local head = session and session.waiters > 0 and sub(first_waiter().member, 2, TOKEN_END)
return finish('alive', get_trailer().overtaken, next_change(), get_trailer().overtaken_at, head)
