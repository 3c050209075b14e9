-- The frame of a script that first looks at the server. It finds the epoch, which is one run of one primary,
-- and runs the script under the rules that the client has given for that epoch.
--
-- The last argument has those rules: a word <epoch>=<flags> for each epoch that the client knows.
--
--   g   it is in its grace period, so nothing may be granted
--   k   its memory is nearly full, so the key of a held lock must have no expiry
--   m   look at the memory again
--
-- An epoch without a word counts as being in its grace period. If the rules begin with "!", the script does not run there.
--
-- The reply is @<epoch>,<flags>[,<history>], a space, and the script's own reply. The flags are g and k as they applied,
-- and e if the server may evict any key. The history comes with an epoch that the client does not know:
-- <uptime>,<run id>,<promoted: 0 or 1>,<loaded data: 0 or 1>,<refused scripts: 0 or 1>.
-- A server that shows nothing has the empty epoch, and one that shows only its memory has the epoch "hidden".
-- In place of its own reply a script may have "unknown", for the "!", and an acquire may have "evicts".

local rules = table.remove(ARGV)

local function run(in_grace, keeps_key, evicts)
  GO.Script()
end

-- Redis 6.2 takes one section a call. Some servers and users do not allow INFO at all.
local function read_info(section)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end

local function field(text, name)
  local _, name_end = string.find(text, '\n' .. name .. ':', 1, true)
  return name_end and string.match(text, '^[%w_-]+', name_end + 1)
end

local function number_field(text, name)
  return tonumber(field(text, name) or '0') or 0
end

-- Returns the flag k or e, or ''.
local function judge_memory(memory)
  local limit = number_field(memory, 'maxmemory')
  local policy = field(memory, 'maxmemory_policy') or ''
  if limit == 0 then
    return ''
  elseif string.find(policy, '^allkeys') then
    return 'e'
  elseif string.find(policy, '^volatile') and number_field(memory, 'used_memory') >= 0.75 * limit then
    return 'k'
  end
  return ''
end

local function read_history(replication)
  local server = read_info('server')
  local persistence = read_info('persistence')
  local promoted = number_field(replication, 'second_repl_offset') > 0
  local keys_loaded = number_field(persistence, 'rdb_last_load_keys_loaded') + number_field(persistence, 'rdb_last_load_keys_expired')
  -- The append-only file of a new server has a header of about 90 bytes.
  local loaded = keys_loaded > 0 or number_field(persistence, 'aof_base_size') > 128
  local refused = string.find(read_info('commandstats'), '\ncmdstat_eval[^\n]*rejected_calls=[1-9]')
  return string.format(',%d,%s,%d,%d,%d', number_field(server, 'uptime_in_seconds'), field(server, 'run_id') or '',
    promoted and 1 or 0, loaded and 1 or 0, refused and 1 or 0)
end

local replication = read_info('replication')
if field(replication, 'role') == 'slave' then
  -- A replica shows its primary's epoch, and may have an old copy of the lock. The error sends the client to the primary.
  return redis.error_reply("READONLY You can't write against a read only replica.")
end

local epoch = string.sub(field(replication, 'master_replid') or 'hidden', 1, 12)
local flags = string.match(rules, ' ' .. epoch .. '=(%a*)')
local history = ''
local is_known = flags ~= nil
if not is_known then
  -- No lock works without the clock, and the caller should not wait for a grace period to learn that.
  --include clock
  local _, clock_error = read_clock()
  if clock_error then
    return clock_error
  end
  flags = 'gm'
  history = read_history(replication)
end
if string.find(flags, 'm') then
  local memory = read_info('memory')
  flags = (string.match(flags, 'g') or '') .. judge_memory(memory)
  if epoch == 'hidden' and not field(memory, 'maxmemory_policy') then
    epoch = ''
    flags = ''
    is_known = true
  end
end

local reply
if string.find(flags, 'e') and ARGV[1] == 'acquire' then
  reply = 'evicts'
elseif not is_known and string.sub(rules, 1, 1) == '!' then
  reply = 'unknown'
else
  reply = run(string.find(flags, 'g') ~= nil, string.find(flags, 'k') ~= nil, string.find(flags, 'e') ~= nil)
end
if type(reply) == 'table' then
  return reply -- It is an error.
elseif type(reply) == 'number' then
  reply = string.format('%d', reply)
end
return '@' .. epoch .. ',' .. flags .. history .. ' ' .. reply
