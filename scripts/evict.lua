-- Ends a hold against its holder's will, tells the holder, and serves the queue.
--
--   token
--   fence   that the hold must have, or 0 for any
--
-- Replies done, gone, foreign or wrong. A repeat changes nothing, and may reply gone. Cost: O(log n).

--include clock
--include admission
--include record
--include turn

local token, fence = ARGV[2], tonumber(ARGV[3])

local entry = live_entry(token)
local found = entry and entry.state ~= WAITING and (fence == 0 or fence == entry.fence)
if found then
  if is_record(entry) then
    replace(range('[x0', '(x:', '1')[1])
  end
  remove(entry)
  -- The holder of a turn counts fences up from its own, one a microsecond at most, until it hears.
  -- So the lock stays taken until it releases, or the clock has passed the last that it could use.
  local ends = min(entry.fence + turn_of(entry), entry.deadline)
  if turn_of(entry) > 0 and ends > now then
    entry.state = 'r'
    put_holder(entry, ends)
  end
  notify(entry, 'gone')
end
settle()
return finish(found and 'done' or 'gone')
