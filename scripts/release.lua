-- Gives up a hold or a place in the queue, and serves the queue.
--
--   token
--   fence        the last one that the holder used, or 0. It is above the grant's if the hold has served several callers.
--   tombstone    1 to refuse the token's late acquires
--   not_before   a hold keeps others out until this time, but can no longer be renewed
--
-- Replies done, gone, foreign or wrong. A repeat changes nothing, and may reply gone. Cost: O(log n).
--
-- scripts.go explains in_grace and keeps_key, and why each include comes as late as it can.

--include format
--include clock

-- The model check replaces this line, to run without the fast paths too.
local use_fast_paths = true

local key = KEYS[1]
local token = ARGV[2]
local fence = tonumber(ARGV[3] or '0')
local wants_tombstone = ARGV[4] == '1'
local not_before = (ARGV[5] or 0) + 0

local now, clock_error = read_clock()
if not now then
  return clock_error
end

local is_plain = use_fast_paths and not wants_tombstone and not_before == 0
local kind = is_plain and call('TYPE', key).ok
if kind == 'string' then
  --include thin_release
  if may_delete_thin_lock(redis.pcall('GET', key), token, format(DIGITS, fence), format(DIGITS, now)) then
    call('DEL', key)
    return 'done'
  end
end

--include simple
--include publish
local members = kind == 'zset' and not in_grace and first_members(key, kind)
-- After the header and a lone holder, the third member is the head of the queue.
local next_is_exclusive = members and sub(members[3] or '', TOKEN_END + 1, WAITER_PARAMS_START) == EXCLUSIVE_WAITER
if next_is_exclusive then
  --include exclusive_hand_over
  if exclusive_hand_over(key, members, now, token, fence, keeps_key) then
    return 'done'
  end
end

--include common
if members and not next_is_exclusive then
  --include fast_release
  local simple = read_simple_lock(key, members, now, format(DIGITS, now), keeps_key)
  local answer
  if simple and simple.waiters > 0 then
    --include fast_hand_over
    answer = fast_hand_over(simple, token, fence)
  elseif simple then
    answer = fast_release(simple, token, fence)
    if answer and not write_holders(simple) then
      answer = nil
    end
  end
  if answer then
    return answer
  end
end

--include admission
--include tombstones
--include broken

local lock, refusal = open_lock(key, now, NO_FLAGS, in_grace, keeps_key)
if not lock then
  return refusal
end

local entry = live_entry(lock, token)
-- A broken hold has stayed only to wait for this call, which says that its work has stopped, and gives its last fence.
if entry and (entry.state ~= RELEASED or is_broken(entry)) then
  remove(lock, entry)
  lock.last = max(lock.last, fence)
  if entry.state == HOLDING and not_before > now then
    entry.state = RELEASED
    put_holder(lock, entry, not_before)
  end
end
if wants_tombstone then
  add_tombstone(lock, token)
end
advance(lock)
return finish(lock, entry and 'done' or 'gone')
