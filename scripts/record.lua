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

--include clock
--include admission
--include tombstones
--include record

-- A client has one waiter for all of its callers. Waiters further back learn of the record by their heartbeats.
local MAX_NOTIFIED = '512'

local key = KEYS[1]
local token = ARGV[2]
local stamp = tonumber(ARGV[3])
local ttl = tonumber(ARGV[4])
local wants_tombstone = ARGV[5] == '1'
local kind = ARGV[6] == '1' and FAILURE or RESULT
local text = ARGV[7]

local now, clock_error = read_clock()
if not now then
  return clock_error
end
local lock, refusal = open_lock(key, now, NO_FLAGS, in_grace, keeps_key)
if not lock then
  return refusal
end

local entry = live_entry(lock, token)
local found = entry and entry.stamp == stamp and (entry.state == HOLDING or record_kind(entry))
local forgotten = found and entry.state == HOLDING and has_note(entry, FORGOTTEN)
if found and not forgotten then
  local earlier = entry.state == HOLDING and not lock.thin and record_member(lock, kind, 0)
  unlink_entry(lock, entry)
  if entry.state == HOLDING then
    entry.state = RELEASED
    entry.deadline = now + ttl
    entry.params = entry.params .. kind.note
    replace(lock, earlier, format('%s%016d', kind.letter, now) .. text)
  end
  put_holder(lock, entry, entry.deadline)
  for _, member in ipairs(lock.waiters > 0 and range(lock, '[q', '(r', MAX_NOTIFIED) or {}) do
    notify(lock, entry_at(lock, member), 'record')
  end
end
if wants_tombstone then
  add_tombstone(lock, token)
end
advance(lock)
if forgotten then
  return finish(lock, 'forgotten')
end
return finish(lock, found and 'done' or 'gone')
