-- Grants the lock, or joins its queue.
--
--   token, request   request is <mode> <permits> <capacity> <ttl> <prefix> <client> <owner> <metadata>
--   ttl              the request's again, in milliseconds
--   void             the time from which this copy takes nothing
--   form             thin, set, or probe: thin if the server is no cluster node, and the user may GET
--   terms            <limit> <ticket> <head start> <key length> <echo> <once> <since>
--
-- It joins a queue of fewer than <limit>; with 0 it neither joins nor overtakes. A <ticket>
-- other than 0 is the rank to take. With <once>, it takes a record that is live, or was
-- made after the time <since> (0: none), in place of the lock.
--
-- Replies   held <stamp> <fence> <deadline>; flags t, thin, and s, the probe would pass
--           queued, locked or full <ticket> <when to look> <position> <a holder's owner>; flag r, that is a record
--           gone: the token's hold is over, though it still keeps others out
--           record 0 0 0 <result>, twin, late, foreign or wrong
-- A repeat reports what the first copy got. Cost: O(log n), or O(clients) on a queue that looks full.

--include clock
local token, request, ttl, void, form = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]

-- Turning a string into a set deletes the key first, and a cluster node that is
-- handing the key's slot over then refuses the rest. So cluster nodes get no thin locks.
local standalone = form == 'thin'
if form == 'probe' then
  local refusal = redis.pcall('ASKING').err or ''
  standalone = string.find(refusal, 'cluster support disabled') or string.find(refusal, 'Unknown .*command')
  -- Without GET, a thin lock could be taken but neither renewed nor released.
  local value = standalone and redis.pcall('GET', key)
  if type(value) == 'table' and not string.find(value.err, 'WRONGTYPE') then
    standalone = false
  end
end
if standalone and now < tonumber(void) then
  local stamp, deadline = format('%016d', now), format('%016d', now + tonumber(ttl) * 1000)
  local set = redis.pcall('SET', key, '#interlock 2 ' .. token .. ' ' .. stamp .. ' ' .. deadline .. ' ' .. request,
    'NX', 'PX', ttl)
  if set and set.ok then
    return 'held -ts ' .. stamp .. ' ' .. stamp .. ' ' .. stamp .. ' ' .. deadline
  end
end

-- The tokens of one Majority begin alike.
local FAMILY_LENGTH = 16

if now < tonumber(void) then
  --include hot
  --include take_free
  --include join
  local limit, key_length = match(ARGV[7], '^(%d+) 0 0 (%d+) 0 0')
  local answer = take_free() or limit and tonumber(key_length) == #key and join(tonumber(limit))
  if answer then
    return answer
  end
end

--include admission
--include late
--include echo
--include record

local limit, ticket, head_start, key_length, echo, once, since =
  match(ARGV[7], '^(%d+) (%d+) (%d+) (%d+) (.) (.) (%d+)')
limit, ticket, head_start = tonumber(limit), tonumber(ticket), tonumber(head_start)
local wanted = new_entry(token, request)

-- Reports whether another client is here for the same Majority, and so reaches the same lock.
local function has_twin()
  local family = sub(token, 1, FAMILY_LENGTH)
  local pointers = stored('t' .. family)
  if lock.thin and sub(first_holder().token, 1, FAMILY_LENGTH) == family then
    return first_holder().client ~= wanted.client
  elseif #pointers == 0 then
    lock.entries[token] = false -- That saves looking for it again.
  end
  for _, pointer in ipairs(pointers) do
    if get_entry(match(pointer, '^t(%S+)')).client ~= wanted.client then
      return true
    end
  end
end

-- The dead stay in the queue until they reach its head, and must not fill it.
-- Only a queue that looks full is counted, by session; too many to count is full.
local function is_full()
  if lock.waiters < limit then
    return false
  end
  local live, bound = 0, 512
  local members = range('[s', '(t', format('%d', bound))
  for _, member in ipairs(members) do
    local session = parse_session(member)
    if session.deadline > now then
      live = live + session.waiters
    end
  end
  return live >= limit or #members == bound
end

local function is_first_in_line()
  return lock.waiters == 0
    or limit > 0 and ticket > 0 and format('q%016d%s', ticket, token) < sub(first_waiter().member, 1, PLACE_ENDS)
end

local function enqueue()
  if ticket > 0 and is_first_in_line() then
    -- A heartbeat finds those who have left by the head's ticket, which now goes back.
    local trailer = get_trailer()
    trailer.overtaken = max(trailer.overtaken, lock.waiters > 0 and first_waiter().stamp or max(lock.last, now))
    trailer.overtaken_at, trailer.changed = now, true
  end
  wanted.stamp = ticket > 0 and ticket or next_stamp()
  lock.last = max(lock.last, wanted.stamp)
  put_entry(wanted)
  local session = get_session(wanted.client) or { first = wanted.stamp, waiters = 0 }
  session.deadline, session.first = now + SESSION_TTL, min(session.first, wanted.stamp)
  session.waiters = session.waiters + 1
  put_session(wanted.client, session)
end

local function refuse(status, rank, position)
  if lock.exclusive and is_record(first_holder()) then
    lock.flags = lock.flags .. 'r'
  end
  return finish(status, rank, next_change(), position, lock.holders > 0 and first_holder().owner)
end

lock.newcomer, lock.flags = true, standalone and '-s' or '-'
if has_twin() then
  return reply('twin')
end
settle()
local entry = live_entry(token)

if once == '1' and lock.header then
  local live = lock.exclusive and is_record(first_holder())
  local result = (live or since ~= '0') and range(live and '[x0' or format('[x%016d', tonumber(since)), '(x:', '1')[1]
  if result then
    if entry and entry.state ~= 'r' then
      remove(entry)
      settle()
    end
    return finish('record', 0, 0, 0, sub(result, TIME_ENDS + 1))
  end
end

if not entry then
  if is_late(token, void) then
    return finish('late')
  end
  entry = wanted
  if ticket > 0 or head_start > 0 then
    ticket = max(min(ticket > 0 and ticket or now - head_start, max(lock.last, now)), 1)
  end
  if fits(entry) and is_first_in_line() then
    grant(entry)
  elseif limit == 0 then
    return refuse('locked')
  elseif is_full() then
    return refuse('full')
  else
    enqueue()
  end
end
if entry.state == 'r' then
  return finish('gone')
elseif entry.state ~= WAITING then
  lock.flags = lock.flags .. (lock.thin and not lock.changed and 't' or '')
  return finish('held', entry.stamp, entry.fence, entry.deadline)
end

local position = lock.waiters
if entry ~= wanted or ticket > 0 then
  flush()
  position = call('ZLEXCOUNT', key, '[q', '[' .. entry.member)
end
test_channel(entry.prefix, entry.client, key_length, echo)
return refuse('queued', entry.stamp, position)
