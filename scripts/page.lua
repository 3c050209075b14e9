-- Reads the live holders and then the live waiters. It changes no live entry.
--
--   cursor     where the last page ended, or d to start
--   size       how many entries to look at
--   max_text   the most bytes of text that the reply may have, or 0
--   contended  1 to give an empty page if nobody waits, which costs much less
--
-- Replies   page <set capacity> <when it ends, or 0> 0 <text>, large <bytes>, foreign or wrong
--
-- The text is the next cursor (empty at the end), and then a line for each entry:
-- <token> <state> <stamp> <fence> <deadline> <mode> <request>. The state of a reader
-- that waits to upgrade is u. Cost: O(log n) an entry.

--include format
--include clock
--include common

local key = KEYS[1]
local cursor = ARGV[2]
local size = tonumber(ARGV[3])
local max_text = tonumber(ARGV[4])
local contended = ARGV[5] == '1'

local now, clock_error = read_clock()
if not now then
  return clock_error
end

if contended then
  local nobody_waits = call('TYPE', key).ok ~= 'zset'
  local header = {}
  if not nobody_waits and read_header(header, call('ZRANGE', key, '0', '0')[1]) then
    nobody_waits = header.waiters == 0 and not header.upgrader
  end
  if nobody_waits then
    return format(REPLY_FORMAT, 'page', NO_FLAGS, now, 0, 0, 0)
  end
end

--include store

local lock, refusal = open_lock(key, now, NO_FLAGS)
if not lock then
  return refusal
end
if lock.holders > 0 then
  first_holder(lock) -- This raises an error if a stray member sorts before the entries.
end
-- On a full server a held lock has no expiry. If its holders have died, nothing else may ever give it one again.
if lock.header and lock.holders > 0 and first_holder(lock).deadline <= now and call('PTTL', key) == -1 then
  local latest = call('ZREVRANGEBYLEX', key, '(d:', '[d', 'LIMIT', '0', '1')[1]
  local settings = get_trailer(lock)
  if tonumber(sub(latest, 2, TIME_END)) <= now then
    -- This fails on a replica, and for a user who may only read.
    pcall(set_expiry, lock, max(now, lock.last + 1, settings.tombstones_end, settings.capacity_ends))
  end
end
local members = lock.thin and { lock.first_holder_member } or range(lock, '(' .. cursor, '(r', ARGV[3])
-- Only a full page can have a next one. '!' sorts just after the space that follows the token, so the
-- cursor is behind the last entry whatever its other fields become.
local next_cursor = ''
if lock.header and members[size] then
  next_cursor = sub(members[size], 1, TOKEN_END) .. '!'
end
local lines = { next_cursor }
for _, member in ipairs(members) do
  local entry = entry_at(lock, member)
  local session = entry.state == WAITING and session_of(lock, entry)
  local deadline = session and session.deadline or entry.deadline
  if deadline > now then
    local state = entry.token == lock.upgrader and 'u' or entry.state
    lines[#lines + 1] = format('%s %s %d %d %d %s %s',
      entry.token, state, entry.stamp, entry.fence, deadline, entry.mode, entry.params)
  end
end
local text = table.concat(lines, '\n')
if max_text > 0 and #text > max_text then
  return reply(lock, 'large', #text)
end
local trailer = get_trailer(lock)
local capacity_ends = trailer.capacity_ends > now and trailer.capacity_ends or 0
return reply(lock, 'page', trailer.capacity, capacity_ends, 0, text)
