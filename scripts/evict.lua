-- Ends a hold against its holder's will, tells the holder, and serves the queue.
--
--   token
--   fence   that the hold must have, or 0 for any
--
-- Replies done, gone, foreign or wrong. A repeat replies gone. Cost: O(log n).

--include clock
--include admission
--include record

local token, fence = ARGV[2], tonumber(ARGV[3])

local entry = live_entry(token)
local found = entry and entry.state ~= WAITING and (fence == 0 or fence == entry.fence)
if found then
  if is_record(entry) then
    replace(range('[x0', '(x:', '1')[1])
  end
  -- The holder of a turn counts fences up from its own, one a microsecond at most, until it hears.
  local turn = match(entry.request, '&!turn=(%d+)')
  if turn then
    lock.last = max(lock.last, entry.fence + tonumber(turn))
  end
  remove(entry)
  notify(entry, 'gone')
end
settle()
return finish(found and 'done' or 'gone')
