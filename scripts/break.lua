-- Ends someone else's hold, tells its holder, and serves the queue.
--
--   token
--   fence   that the hold must have, or 0 for any
--
-- Replies done, gone, foreign or wrong. A repeat changes nothing, and may reply gone. Cost: O(log n).

--include clock
--include admission
--include record
--include turn

local key = KEYS[1]
local token = ARGV[2]
local fence = tonumber(ARGV[3])

local now, clock_error = read_clock()
if not now then
  return clock_error
end
local lock, refusal = open_lock(key, now, NO_FLAGS)
if not lock then
  return refusal
end

local entry = live_entry(lock, token)
local found = entry and entry.state ~= WAITING and (fence == 0 or fence == entry.fence)
if found then
  remove_with_record(lock, entry)
  -- The holder of a turn goes on counting fences up, by at most one a microsecond, until it gets the message.
  -- So the lock stays taken until it releases, or until the clock has passed the last fence that it could use.
  local ends = min(entry.fence + turn_length(entry), entry.deadline)
  if turn_length(entry) > 0 and ends > now then
    entry.state = RELEASED
    put_holder(lock, entry, ends)
  end
  notify(lock, entry, 'gone')
end
advance(lock)
return finish(lock, found and 'done' or 'gone')
