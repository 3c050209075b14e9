-- Gives up a hold or a place in the queue, and serves the queue.
--
--   token
--   fence        the last one that the holder used, or 0. In a turn it is above the grant's. The default says that
--                it is the grant's, and the client has just seen that the server's clock is past it
--   tombstone    1 to refuse the token's late acquires
--   not_before   a hold keeps others out until this time, but can no longer be renewed
--
-- Replies done, gone, foreign or wrong. A repeat changes nothing, and may reply gone. Cost: O(log n).

--include format
local CLOCK_HAS_PASSED = -1
local token, fence = ARGV[2], tonumber(ARGV[3] or CLOCK_HAS_PASSED)
-- The arguments end here if there is neither a tombstone nor a minimum hold.
local is_plain = FAST_PATHS and not ARGV[4]

-- A key must stay until the clock has passed its last fence, or that fence could be given again.
local kind = call('TYPE', key).ok
local value, own = is_plain and kind == 'string' and redis.pcall('GET', key), THIN_START .. token
local has_thin_lock = type(value) == 'string' and sub(value, 1, #own) == own
if has_thin_lock and fence == CLOCK_HAS_PASSED then
  call('DEL', key)
  return 'done'
end
--include clock
if has_thin_lock and fence < now and tonumber(match(value, '%d+', #own + 1)) < now then
  call('DEL', key)
  return 'done'
end

--include common
if is_plain and fence < now then
  --include fast_release
  local lock, tombstones_end, third_member = read_lock(kind)
  if lock and release(lock, tombstones_end, third_member) then
    return 'done'
  end
end

--include admission
--include tombstones
--include turn

local wants_tombstone, not_before = ARGV[4] == '1', tonumber(ARGV[5] or 0)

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
if wants_tombstone then
  add_tombstone(token)
end
advance()
return finish(entry and 'done' or 'gone')
