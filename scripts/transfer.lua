-- Moves a hold to a new token and client.
--
--   sources     the tokens that may have the hold, separated by spaces
--   token       the new one
--   params      as for acquire. Only the TTL, client, owner, metadata and notes are used; empty metadata keeps the old
--   not_after   the time from which this attempt does nothing, or 0 if the hold is going back to its handle
--   tombstone   1 to refuse late transfers to the first source
--
-- Replies held <stamp> <fence> <deadline> <the params as stored>, gone, late, foreign or wrong.
-- A repeat finds the new token, and replies held. Cost: O(log n) for each source.

--include clock
--include admission
--include tombstones
--include late
--include counters

local key = KEYS[1]
local sources = ARGV[2]
local token = ARGV[3]
local params = ARGV[4]
local not_after = tonumber(ARGV[5])
local wants_tombstone = ARGV[6] == '1'

local now, clock_error = read_clock()
if not now then
  return clock_error
end
local lock, refusal = open_lock(key, now, NO_FLAGS, in_grace, keeps_key)
if not lock then
  return refusal
end

local going_back = not_after == 0
-- The detachment of a hold that is back with its handle. It is odd, so the hold waits for a Resume,
-- and it is higher than that of any late renewal by the former holder.
local GIVEN_BACK = 999999999

local entry = live_entry(lock, token)
if not entry and not going_back and is_late(lock, token, not_after) then
  return finish(lock, 'late')
end
for source in string.gmatch(sources, '%S+') do
  entry = entry or live_entry(lock, source)
end
if wants_tombstone then
  add_tombstone(lock, match(sources, '%S+'))
end
if not entry or entry.state ~= HOLDING then
  return finish(lock, 'gone')
end

remove(lock, entry)
-- The hold keeps its permits and capacity (size). The TTL, prefix, client and owner (holder) are the new ones, and so are the notes.
local function split_metadata(text)
  local notes_start = string.find(text, '&!', 1, true) or #text + 1
  return sub(text, 1, notes_start - 1), sub(text, notes_start)
end
local holder, new_rest = match(params, '^. %d+ %d+ (%d+ %d+ %S+ %S*) (.*)')
local size, old_rest = match(entry.params, '^(%d+ %d+) %d+ %d+ %S+ %S* (.*)')
local metadata, notes = split_metadata(new_rest)
if metadata == '' then
  metadata = split_metadata(old_rest)
end
entry.token = token
entry.params = with_counter(size .. ' ' .. holder .. ' ' .. metadata .. notes, 'detachment', going_back and GIVEN_BACK or 0)
put_entry(lock, entry)
return finish(lock, 'held', entry.stamp, entry.fence, entry.deadline, entry.mode .. ' ' .. entry.params)
