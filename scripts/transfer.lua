-- Moves a hold to a new token and client.
--
--   sources   the tokens that may have the hold, with spaces between
--   token     the new one
--   request   as for acquire. Only its TTL, client, owner and metadata count; empty metadata keeps the old
--   void      the time from which this copy moves nothing, or 0 if the hold is going back to its handle
--   mark      1 to shut the first source out
--
-- Replies held <stamp> <fence> <deadline>, gone, late, foreign or wrong.
-- A repeat finds the new token, and replies held. Cost: O(log n) a source.

--include clock
--include admission
--include marks
--include late
--include detached

local sources, token, request, void, marked = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local going_back = void == '0'
-- A handle's token has no holder any more, so its count of changes is past any that a late copy has.
local GIVEN_BACK = 999999999

local entry = live_entry(token)
if not entry and not going_back and is_late(token, void) then
  return finish('late')
end
for source in string.gmatch(sources, '%S+') do
  entry = entry or live_entry(source)
end
if marked == '1' then
  mark(match(sources, '%S+'))
end
if not entry or entry.state ~= HOLDING then
  return finish('gone')
end

remove(entry)
local holder, client, metadata = match(request, '^. %d+ %d+ (%d+ %d+ (%S+) %S*) (.*)')
local size, old_metadata = match(entry.request, '^(%d+ %d+) %d+ %d+ %S+ %S* (.*)')
entry.token = token
entry.request = size .. ' ' .. holder .. ' ' .. (metadata ~= '' and metadata or old_metadata)
set_detachment(entry, going_back and GIVEN_BACK or 0, client)
put_entry(entry)
return finish('held', entry.stamp, entry.fence, entry.deadline)
