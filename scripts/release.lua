-- Gives up a hold or a place in the queue, and serves the queue.
--
--   token
--   thin    how the key begins if the hold is thin and is simply to go, or empty
--   fence   the last that the holder used, which in a turn is above the grant's
--   terms   <not before> <mark>
--
-- A hold stays, beyond renewal, until the time <not before>. With <mark>, the token is shut out.
--
-- Replies done, gone, foreign or wrong. A repeat changes nothing, and may reply gone. Cost: O(log n).

--include clock
local token, thin, fence = ARGV[2], ARGV[3], tonumber(ARGV[4])

local value = thin ~= '' and fence < now and redis.pcall('GET', key)
if type(value) == 'string' and sub(value, 1, #thin) == thin then
  call('DEL', key)
  return 'done'
end

if ARGV[5] == '0 0' and fence < now then
  --include hot
  --include hand_over
  local done = hand_over()
  if done then
    return done
  end
end

--include admission
--include marks
--include turn

local not_before, marked = match(ARGV[5], '^(%d+) (.)')
not_before = tonumber(not_before)

local entry = live_entry(token)
-- A turn that was broken is kept only until its holder has said which fences it used.
if entry and (entry.state ~= 'r' or turn_of(entry) > 0) then
  remove(entry)
  lock.last = max(lock.last, fence)
  if entry.state == HOLDING and not_before > now then
    entry.state = 'r'
    put_holder(entry, not_before)
  end
end
if marked == '1' then
  mark(token)
end
settle()
return finish(entry and 'done' or 'gone')
