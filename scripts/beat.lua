-- Keeps all of a client's waiters alive. Those of a lapsed session that are still
-- in the queue come back to life, in their places.
--
--   client
--   terms   <prefix> <key length> <echo>
--
-- Replies   beat <overtaken> <when to look> <overtaken at> <front>, foreign or wrong
--           flags l, the session had lapsed, and r, the holder is the record of a Once
--
-- Waiters leave the queue unasked only at its head. So one has left if its place is
-- before <front>, the head's (empty: the client has no waiter). It may also have left if
-- its ticket is at most <overtaken> and it was last seen waiting by <overtaken at>.
-- A repeat prolongs the session from its own time. Cost: O(log n), whatever the number of waiters.

--include clock
--include admission
--include echo
--include record

local client = ARGV[2]
local session = get_session(client)
if session then
  lock.flags = session.deadline > now and '-' or '-l'
  session.deadline = now + SESSION_TTL
  put_session(client, session)
end
local prefix, key_length, echo = match(ARGV[3], '^(%d+) (%d+) (.)')
test_channel(prefix, client, key_length, echo)
settle()
if lock.exclusive and is_record(first_holder()) then
  lock.flags = lock.flags .. 'r'
end
local front = session and session.waiters > 0 and sub(first_waiter().member, 2, PLACE_ENDS)
return finish('beat', get_trailer().overtaken, next_change(), get_trailer().overtaken_at, front)
