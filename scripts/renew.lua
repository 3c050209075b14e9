-- Renews or extends a hold, claims one that was handed over, or changes its mode.
--
--   token
--   thin        how the key's value begins, if the hold is thin and only its deadline changes; or empty
--   extension   in microseconds from now. A hold also gets its first full TTL, and is never shortened
--   limit       the latest deadline that it may get, or 0
--   options     <stamp> <max hold> <sequence> <mode> <fence> <detachment> <tombstone> <start>
--   office      only in an election: the notes that say whether the holder is in office
--   channel     only in an election: where to tell its observers if those notes are new
--
-- The first TTL and <max hold> count from <start>, the time of the grant, which is 0 if the client does not know it.
-- It acts on the grant with <stamp>, or with 0 on any grant of the token. A <sequence> above the stored
-- one moves the hold to <mode>. A <detachment> above the stored one says whether the hold waits for a
-- Resume (see include/detached). It always writes, because WAIT covers only its own connection's writes.
--
-- Replies   held, upgrading or refused (another reader is upgrading) <stamp> <fence> <deadline>
--           queued <ticket> <next change>
--           gone, foreign or wrong
-- A repeat extends the hold from its own time. Cost: O(log n).

--include clock
local token, thin, extension, limit, options =
  ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6]

--include office

local value = thin ~= '' and redis.pcall('GET', key)
if type(value) == 'string' and sub(value, 1, #thin) == thin then
  local DIGITS = 16
  local old = tonumber(sub(value, #thin + 1, #thin + DIGITS))
  local deadline = math.max(old, limit > 0 and math.min(now + extension, limit) or now + extension)
  local params, announce = set_office(sub(value, #thin + DIGITS + 1))
  if old > now and redis.pcall('SET', key, thin .. format('%016d', deadline) .. params,
    'PX', format('%d', math.ceil((deadline - now) / 1000))).ok then
    announce()
    local stamp = sub(thin, -DIGITS - 1)
    return format('held -t %d %s%s%d', now, stamp, stamp, deadline)
  end
end

--include admission
--include tombstones
--include detached

local stamp, max_hold, sequence, mode, fence, detachment, wants_tombstone, start =
  match(options, '^(%d+) (%d+) (%d+) (.) (%d+) (%d+) (.) (%d+)')
stamp, max_hold, sequence, detachment = tonumber(stamp), tonumber(max_hold), tonumber(sequence), tonumber(detachment)

advance()
local entry = live_entry(token)
if not entry or entry.state == RELEASED or stamp > 0 and stamp ~= entry.stamp then
  return finish('gone')
elseif entry.state == WAITING then
  return finish('queued', entry.stamp, next_change())
end

start = min(start ~= '0' and tonumber(start) or entry.stamp, now)
local deadline = max(start + entry.ttl, now + extension)
if max_hold > 0 then
  deadline = min(deadline, start + max_hold)
end
local changing = sequence > entry.sequence
if changing and lock.upgrader then
  live_entry(lock.upgrader) -- This removes it if it has expired. advance may have stopped before it.
end
unlink_entry(entry)
local params, announce = set_office(entry.params)
entry.deadline, entry.params = max(entry.deadline, deadline), params
if detachment > tonumber(match(entry.params, '&!detachment=(%d+)') or '0') then
  set_detachment(entry, detachment, entry.client)
end
if changing then
  -- Every change of mode passes through reading, so each upgrade gets a new fence.
  entry.sequence, entry.mode, entry.fence = sequence, READ, tonumber(fence)
  if mode == EXCLUSIVE then
    lock.upgrader = lock.upgrader or token
  elseif lock.upgrader == token then
    lock.upgrader = false
  end
end
put_entry(entry)
if wants_tombstone == '1' then
  add_tombstone(token)
end
if changing then
  advance()
end

local status = lock.upgrader == token and 'upgrading' or entry.mode == mode and 'held' or 'refused'
local result = finish(status, entry.stamp, entry.fence, entry.deadline)
announce()
return result
