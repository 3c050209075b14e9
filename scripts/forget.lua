-- Drops the record of a Once, and serves the queue. If the run has not ended yet, it adds
-- a note to the hold instead, and record.lua then records nothing.
--
--   token
--   stamp   of the grant. The client has read both, so a late attempt cannot reach a later run
--   rewrite 1 to write even if nothing changes. An earlier call may have made the change, and WAIT covers only its own connection
--
-- Replies done, foreign or wrong. A repeat changes nothing. Cost: O(log n).

--include clock
--include admission
--include record

local key = KEYS[1]
local token = ARGV[2]
local stamp = tonumber(ARGV[3])
local rewrite = ARGV[4] == '1'

local now, clock_error = read_clock()
if not now then
  return clock_error
end
local lock, refusal = open_lock(key, now, NO_FLAGS, in_grace, keeps_key)
if not lock then
  return refusal
end

local entry = live_entry(lock, token)
if entry and entry.stamp == stamp and record_kind(entry) then
  remove_with_record(lock, entry)
elseif entry and entry.stamp == stamp and entry.state == HOLDING and not has_note(entry, FORGOTTEN) then
  unlink_entry(lock, entry)
  entry.params = entry.params .. FORGOTTEN
  put_entry(lock, entry)
end
if rewrite then
  next_stamp(lock) -- Even a free lock keeps its key until the clock has passed this.
  lock.changed = true
end
advance(lock)
return finish(lock, 'done')
