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

--include clock
--include admission
--include echo
--include record

local key = KEYS[1]
local client = ARGV[2]
local prefix = ARGV[3]
local key_length = tonumber(ARGV[4])
local echo = ARGV[5] == '1'
local notes = ARGV[6] or ''

local now, clock_error = read_clock()
if not now then
  return clock_error
end
local lock, refusal = open_lock(key, now, NO_FLAGS, in_grace, keeps_key)
if not lock then
  return refusal
end

local session = get_session(lock, client)
if session then
  if session.deadline <= now then
    lock.flags = lock.flags .. 'l'
  end
  session.deadline = now + SESSION_TTL
  put_session(lock, client, session)
end
test_channel(lock, { prefix = prefix, client = client, params = notes }, key_length, echo)
advance(lock)
if lock.exclusive and record_kind(first_holder(lock)) then
  lock.flags = lock.flags .. 'r'
end
local head = session and session.waiters > 0 and sub(first_waiter(lock).member, 2, TOKEN_END)
return finish(lock, 'alive', get_trailer(lock).overtaken, next_change(lock), get_trailer(lock).overtaken_at, head)
