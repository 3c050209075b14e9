-- Turns the hold of a Once into its record, which is a released hold that stays and has a result.
--
--   token
--   stamp       of the grant
--   ttl         of the record, in microseconds
--   tombstone   1 to refuse the token's late acquires
--   failed      1 if the run has failed
--   text        the result, or the text of the failure
--
-- Replies done, forgotten (see forget.lua; the hold is unchanged), gone, foreign or wrong. A repeat
-- replies done, and writes again so that WAIT has something to wait for.
-- Cost: O(log n), and a message for each of the first waiters.

--include format
--include clock
--include common
--include admission
--include tombstones
--include record

-- A client has one waiter for all of its callers. Waiters further back learn of the record by their heartbeats.
local MAX_NOTIFIED = '512'

local token, stamp, ttl = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local wants_tombstone, kind, text = ARGV[5], ARGV[6] == '1' and FAILURE or RESULT, ARGV[7]

local entry = live_entry(token)
local found = entry and entry.stamp == stamp and (entry.state == HOLDING or record_kind(entry))
local forgotten = found and entry.state == HOLDING and has_note(entry, FORGOTTEN)
if found and not forgotten then
  local earlier = entry.state == HOLDING and not lock.thin and record_member(kind, 0)
  unlink_entry(entry)
  if entry.state == HOLDING then
    entry.state, entry.deadline, entry.params = RELEASED, now + ttl, entry.params .. kind.note
    replace(earlier, format('%s%016d', kind.letter, now) .. text)
  end
  put_holder(entry, entry.deadline)
  for _, member in ipairs(lock.waiters > 0 and range('[q', '(r', MAX_NOTIFIED) or {}) do
    notify(entry_at(member), 'record')
  end
end
if wants_tombstone == '1' then
  add_tombstone(token)
end
advance()
return finish(forgotten and 'forgotten' or found and 'done' or 'gone')
