-- Ends someone else's hold, tells its holder, and serves the queue.
--
--   token
--   fence   that the hold must have, or 0 for any
--   again   1 if the client has seen that the hold is broken already. That tells a second break from a repeat
--
-- Replies done, gone, foreign or wrong. A repeat changes nothing, and may reply gone. Cost: O(log n).

--include clock
--include admission
--include record
--include broken
--include grant_name
--include tombstones

local key = KEYS[1]
local token = ARGV[2]
local fence = tonumber(ARGV[3])
local again = ARGV[4] == '1'

local now, clock_error = read_clock()
if not now then
  return clock_error
end
local lock, refusal = open_lock(key, now, NO_FLAGS, in_grace, keeps_key)
if not lock then
  return refusal
end

local entry = live_entry(lock, token)
local found = entry and entry.state ~= WAITING and (fence == 0 or fence == entry.fence)
if found and (again or not is_broken(entry)) then
  -- The lock stays taken until the holder releases it, or until two times have passed. One is its stop time.
  -- The other is the last fence that it could use: the holder of a turn goes on counting fences up,
  -- by at most one a microsecond, until it gets the message.
  local ends = 0
  if entry.state == HOLDING then
    ends = now + number_note(entry.params, 'stop')
  end
  if turn_length(entry) > 0 then
    ends = max(ends, entry.fence + turn_length(entry))
  end
  ends = min(ends, entry.deadline)

  -- A holder that misses the message must not reclaim the hold after a restart.
  if entry.state == HOLDING then
    add_tombstone(lock, grant_name(entry))
  end
  remove_with_record(lock, entry)
  if ends > now then
    if entry.state == HOLDING then
      entry.params = entry.params .. BROKEN_NOTE
    end
    entry.state = RELEASED
    put_holder(lock, entry, ends)
  end
  notify(lock, entry, 'gone')
end
advance(lock)
return finish(lock, found and 'done' or 'gone')
