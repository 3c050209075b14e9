-- Moves a hold to a new token and client.
--
--   sources     the tokens that may have the hold, separated by spaces
--   token       the new one
--   params      as for acquire. Only the TTL, client, owner and metadata are used; empty metadata keeps the old
--   not_after   the time from which this attempt does nothing, or 0 if the hold is going back to its handle
--   tombstone   1 to refuse late transfers to the first source
--
-- Replies held <stamp> <fence> <deadline>, gone, late, foreign or wrong.
-- A repeat finds the new token, and replies held. Cost: O(log n) for each source.

--include format
--include clock
--include common
--include admission
--include tombstones
--include late
--include detached

local sources, token, params, not_after, wants_tombstone = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5]), ARGV[6]
local going_back = not_after == 0
-- The detachment of a hold that is back with its handle. It is higher than
-- that of any late renewal by the former holder.
local GIVEN_BACK = 999999999

local entry = live_entry(token)
if not entry and not going_back and is_late(token, not_after) then
  return finish('late')
end
for source in string.gmatch(sources, '%S+') do
  entry = entry or live_entry(source)
end
if wants_tombstone == '1' then
  add_tombstone(match(sources, '%S+'))
end
if not entry or entry.state ~= HOLDING then
  return finish('gone')
end

remove(entry)
local holder, client, metadata = match(params, '^. %d+ %d+ (%d+ %d+ (%S+) %S*) (.*)')
local size, old_metadata = match(entry.params, '^(%d+ %d+) %d+ %d+ %S+ %S* (.*)')
entry.token = token
entry.params = size .. ' ' .. holder .. ' ' .. (metadata ~= '' and metadata or old_metadata)
set_detachment(entry, going_back and GIVEN_BACK or 0, client)
put_entry(entry)
return finish('held', entry.stamp, entry.fence, entry.deadline)
