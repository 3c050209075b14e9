-- Renews or extends a hold, claims one that was handed over, or changes its mode.
--
--   token
--   extension    in microseconds from now. A hold also gets its first full TTL, and is never shortened
--   stamp        of the grant to act on, or 0 for any grant of the token
--   start        the time of the grant, from which the first TTL and max_hold count, or 0 if it is not known
--   mode         that the holder wants (default exclusive)
--   max_hold     in microseconds, or 0
--   sequence     if it is above the stored one, the hold moves to mode
--   fence        that the hold keeps when it moves. Without a sequence, it is the last fence of a turn, which the hold then has
--   detachment   if it is above the stored one, it counts the changes between being held and waiting for a Resume
--   tombstone    1 to refuse the token's late acquires
--   writes       if it is above the stored one, guarded writes with a lower number are refused from now on
--   office       only in an election: the notes that say whether the holder is in office
--   channel      only in an election: where to tell its observers if those notes are new
--   sharded      1 to tell them by sharded pub/sub too
--
-- It always writes, because WAIT covers only its own connection's writes.
--
-- Replies   held, upgrading or refused (another reader is upgrading) <stamp> <fence> <deadline>
--           queued <ticket> <next change>
--           grace: the stamp is 0, and the server is in its grace period. Its grant may be from an old state of the lock
--           gone, foreign or wrong
-- A repeat extends the hold from its own time. Cost: O(log n).

--include format
--include clock
--include renewal
--include office
--include announce

-- The model check replaces this line, to run without the fast paths too.
local use_fast_paths = true

local key = KEYS[1]
local token = ARGV[2]
local extension = tonumber(ARGV[3])
local stamp = tonumber(ARGV[4] or 0)
local start = tonumber(ARGV[5] or 0)
local mode = ARGV[6] or EXCLUSIVE
local max_hold = tonumber(ARGV[7] or 0)
local sequence = tonumber(ARGV[8] or 0)
local fence = tonumber(ARGV[9] or 0)
local detachment = tonumber(ARGV[10] or 0)
local wants_tombstone = ARGV[11] == '1'
local writes = tonumber(ARGV[12] or 0)
local office_notes = ARGV[13]
local channel = ARGV[14]
local sharded = ARGV[15]

if in_grace and stamp == 0 then
  return 'grace'
end

local now, clock_error = read_clock()
if not now then
  return clock_error
end

local changes_nothing = sequence == 0 and fence == 0 and detachment == 0 and writes == 0 and not wants_tombstone
local is_plain = use_fast_paths and mode == EXCLUSIVE and changes_nothing and not keeps_key
if is_plain and call('TYPE', key).ok == 'string' then
  --include thin_renew
  local answer = thin_renew(key, now, token, extension, stamp, start, max_hold, office_notes, channel, sharded)
  if answer then
    return answer
  end
end

--include admission
--include tombstones
--include notes
--include counters

local lock, refusal = open_lock(key, now, NO_FLAGS, in_grace, keeps_key)
if not lock then
  return refusal
end
advance(lock)
local entry = live_entry(lock, token)
local is_other_grant = entry and stamp > 0 and stamp ~= entry.stamp
if not entry or entry.state == RELEASED or is_other_grant then
  return finish(lock, 'gone')
elseif entry.state == WAITING then
  return finish(lock, 'queued', entry.stamp, next_change(lock))
end

local changing = sequence > entry.sequence
if changing and lock.upgrader then
  live_entry(lock, lock.upgrader) -- This removes it if it has expired. advance may have stopped before it.
end
unlink_entry(lock, entry)
local params, is_news = with_office(entry.params, office_notes)
entry.params = params
local granted_at = start > 0 and start or entry.stamp
entry.deadline = renewed_deadline(now, entry.deadline, granted_at, entry.ttl, extension, max_hold)
entry.params = with_counter(entry.params, 'detachment', detachment)
entry.params = with_counter(entry.params, 'writes', writes)
if changing then
  -- Every change of mode passes through reading, so each upgrade gets a new fence.
  entry.sequence = sequence
  entry.mode = READ
  entry.fence = fence
  if mode == EXCLUSIVE then
    lock.upgrader = lock.upgrader or token
  elseif lock.upgrader == token then
    lock.upgrader = false
  end
elseif entry.sequence == 0 and fence > entry.fence then
  entry.fence = fence
  lock.last = max(lock.last, fence)
end
put_entry(lock, entry)
if wants_tombstone then
  add_tombstone(lock, token)
end
if changing then
  advance(lock)
end

local status = 'held'
if lock.upgrader == token then
  status = 'upgrading'
elseif entry.mode ~= mode then
  status = 'refused'
end
local result = finish(lock, status, entry.stamp, entry.fence, entry.deadline)
-- Observers read the lock when they are told, so it must have been written first.
if is_news then
  announce(channel, sharded)
end
return result
