-- Renews or extends a hold, claims one that was handed over, or changes its mode.
--
--   token
--   extension    in microseconds from now. A hold also gets its first full TTL, and is never shortened
--   stamp        of the grant to act on, or 0 for any grant of the token
--   start        the time of the grant, from which the first TTL and max_hold count, or 0 if it is not known
--   mode         that the holder wants (default exclusive)
--   max_hold     in microseconds, or 0
--   sequence     if it is above the stored one, the hold moves to mode
--   fence        that the hold keeps when it moves
--   detachment   if it is above the stored one, it says whether the hold waits for a Resume (see include/detached)
--   tombstone    1 to refuse the token's late acquires
--   office       only in an election: the notes that say whether the holder is in office
--   channel      only in an election: where to tell its observers if those notes are new
--   sharded      1 to tell them by sharded pub/sub too
--
-- It always writes, because WAIT covers only its own connection's writes.
--
-- Replies   held, upgrading or refused (another reader is upgrading) <stamp> <fence> <deadline>
--           queued <ticket> <next change>
--           gone, foreign or wrong
-- A repeat extends the hold from its own time. Cost: O(log n).

--include format
--include clock
local token, extension, stamp, start = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4] or 0), tonumber(ARGV[5] or 0)
local mode, max_hold, sequence = ARGV[6] or EXCLUSIVE, tonumber(ARGV[7] or 0), tonumber(ARGV[8] or 0)
local fence, detachment, wants_tombstone = tonumber(ARGV[9] or 0), tonumber(ARGV[10] or 0), ARGV[11] == '1'

--include announce
--include office

-- Returns the deadline that a hold gets.
local function renewed(granted, ttl, deadline)
  local from = math.min(start > 0 and start or granted, now)
  local wanted = math.max(from + ttl, now + extension)
  return math.max(deadline, max_hold > 0 and math.min(wanted, from + max_hold) or wanted)
end

if FAST_PATHS and mode == EXCLUSIVE and sequence + detachment == 0 and not wants_tombstone
  and call('TYPE', key).ok == 'string' then
  local value = redis.pcall('GET', key)
  local holder, granted, old, params = match(type(value) == 'string' and value or '', THIN_PATTERN)
  if holder == token and (stamp == 0 or stamp == tonumber(granted)) and tonumber(old) > now then
    -- A thin lock got its full TTL with its grant.
    local deadline, new_params, is_news = renewed(tonumber(granted), 0, tonumber(old)), set_office(params)
    if redis.pcall('SET', key, thin_value(token, granted, format(DIGITS, deadline), new_params),
      'PX', format('%d', math.ceil((deadline - now) / 1000))).ok then
      announce_office(is_news)
      return format(REPLY_FORMAT, 'held', flags, now, tonumber(granted), tonumber(granted), deadline)
    end
  end
end

--include common
--include admission
--include tombstones
--include detached

advance()
local entry = live_entry(token)
if not entry or entry.state == RELEASED or stamp > 0 and stamp ~= entry.stamp then
  return finish('gone')
elseif entry.state == WAITING then
  return finish('queued', entry.stamp, next_change())
end

local changing = sequence > entry.sequence
if changing and lock.upgrader then
  live_entry(lock.upgrader) -- This removes it if it has expired. advance may have stopped before it.
end
unlink_entry(entry)
local params, is_news = set_office(entry.params)
entry.deadline, entry.params = renewed(entry.stamp, entry.ttl, entry.deadline), params
if detachment > tonumber(match(entry.params, '&!detachment=(%d+)') or '0') then
  set_detachment(entry, detachment, entry.client)
end
if changing then
  -- Every change of mode passes through reading, so each upgrade gets a new fence.
  entry.sequence, entry.mode, entry.fence = sequence, READ, fence
  if mode == EXCLUSIVE then
    lock.upgrader = lock.upgrader or token
  elseif lock.upgrader == token then
    lock.upgrader = false
  end
end
put_entry(entry)
if wants_tombstone then
  add_tombstone(token)
end
if changing then
  advance()
end

local status = lock.upgrader == token and 'upgrading' or entry.mode == mode and 'held' or 'refused'
local result = finish(status, entry.stamp, entry.fence, entry.deadline)
announce_office(is_news)
return result
