-- Drops the record of a Once, and serves the queue. If the run has not ended yet, it adds
-- a note to the hold instead, and record.lua then records nothing.
--
--   token
--   stamp   of the grant. The client has read both, so a late attempt cannot reach a later run
--
-- Replies done, foreign or wrong. A repeat changes nothing. Cost: O(log n).

--include format
--include clock
--include common
--include admission
--include record

local token, stamp = ARGV[2], tonumber(ARGV[3])

local entry = live_entry(token)
if entry and entry.stamp == stamp and record_kind(entry) then
  remove_with_record(entry)
elseif entry and entry.stamp == stamp and entry.state == HOLDING and not has_note(entry, FORGOTTEN) then
  unlink_entry(entry)
  entry.params = entry.params .. FORGOTTEN
  put_entry(entry)
end
advance()
return finish('done')
