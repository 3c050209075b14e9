-- Gives up a hold or a place in the queue, and serves the queue.
--
--   token
--   thin      how the key's value begins, if the hold is thin and can simply be deleted; or empty
--   fence     the last one that the holder used. In a turn it is above the grant's
--   options   <not before> <tombstone>
--
-- A hold keeps others out until the time <not before>, but can no longer be renewed.
-- With <tombstone>, late acquires of the token are refused.
--
-- Replies done, gone, foreign or wrong. A repeat changes nothing, and may reply gone. Cost: O(log n).

--include clock
local token, thin, fence, options = ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5]

local value = thin ~= '' and fence < now and redis.pcall('GET', key)
if type(value) == 'string' and sub(value, 1, #thin) == thin then
  call('DEL', key)
  return 'done'
end

if options == '0 0' and fence < now then
  --include fast_path
  --include hand_over
  local done = hand_over()
  if done then
    return done
  end
end

--include admission
--include tombstones
--include turn

local not_before, wants_tombstone = match(options, '^(%d+) (.)')
not_before = tonumber(not_before)

local entry = live_entry(token)
-- If Break ended a turn, its entry stays only until the holder has reported its last fence.
if entry and (entry.state ~= RELEASED or turn_length(entry) > 0) then
  remove(entry)
  lock.last = max(lock.last, fence)
  if entry.state == HOLDING and not_before > now then
    entry.state = RELEASED
    put_holder(entry, not_before)
  end
end
if wants_tombstone == '1' then
  add_tombstone(token)
end
advance()
return finish(entry and 'done' or 'gone')
