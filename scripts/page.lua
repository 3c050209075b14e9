-- Reads the live holders and then the live waiters. It writes nothing.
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

local cursor, size, max_text, contended = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5] == '1'

if contended then
  local header = {}
  if call('TYPE', key).ok ~= 'zset'
    or read_header(header, call('ZRANGE', key, '0', '0')[1]) and header.waiters == 0 and not header.upgrader then
    return format(REPLY_FORMAT, 'page', flags, now, 0, 0, 0)
  end
end

--include store

if lock.holders > 0 then
  first_holder() -- This raises an error if a stray member sorts before the entries.
end
local members = lock.thin and { lock.first_holder_member } or range('(' .. cursor, '(r', ARGV[3])
local lines = { lock.header and members[size] and sub(members[size], 1, TOKEN_END) .. '!' or '' }
for _, member in ipairs(members) do
  local entry = entry_at(member)
  local session = entry.state == WAITING and session_of(entry)
  local deadline = session and session.deadline or entry.deadline
  if deadline > now then
    lines[#lines + 1] = format('%s %s %d %d %d %s %s', entry.token, entry.token == lock.upgrader and 'u' or entry.state,
      entry.stamp, entry.fence, deadline, entry.mode, entry.params)
  end
end
local text = table.concat(lines, '\n')
if max_text > 0 and #text > max_text then
  return reply('large', #text)
end
local trailer = get_trailer()
local capacity_ends = trailer.capacity_ends > now and trailer.capacity_ends or 0
return reply('page', trailer.capacity, capacity_ends, 0, text)
