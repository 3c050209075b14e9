-- Grants the lock, or joins its queue.
--
--   token
--   params       see include/format
--   ttl          as in params, in milliseconds
--   not_after    the time from which this attempt does nothing
--   key_length   as the client knows it, before any hook
--   echo         1 to publish an empty message to the client, if the request is queued
--   form         thin (the default), set, or probe, which is thin if this server and user can have thin locks
--   limit        it joins a queue that has fewer waiters (default DEFAULT_LIMIT). With 0 it neither joins nor overtakes
--   once         1 to get the record of a Once instead of the lock, if that is live or was made after since
--   max_text     the most bytes that the text of a record may have, or 0
--   since        a time, or 0
--   ticket       the rank to take, or 0
--   head_start   how much earlier than now the request ranks
--
-- Replies   a number: the time of a grant with its full TTL, which is also its stamp and its fence
--           held <stamp> <fence> <deadline>
--           queued, locked or full <ticket> <next change> <position> <a holder's owner>; the flag r says
--             that the holder is a record
--           gone: the token's hold is over, though it still keeps others out
--           record or failed <when it was made, or 0 if it is live> 0 0 <the result, or the text of the failure>
--           large <bytes>: that text is longer than max_text
--           duplicate, late, foreign or wrong
-- The flag s says that the probe passed. A repeat reports what the first attempt got.
-- Cost: O(log n), or O(clients) if the queue looks full.

--include format
--include clock
local token, params, ttl, not_after, form = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5]), ARGV[8] or 'thin'
local once = ARGV[10] == '1'

if FAST_PATHS and once and form ~= 'probe' then
  local max_text, token_prefix = tonumber(ARGV[11] or 0), sub(token, 1, TOKEN_PREFIX_LENGTH)
  --include fast_record
end

-- To turn a string into a set, a script must delete the key first. A cluster node that is migrating
-- the key's slot refuses every command after that. So cluster nodes get no thin locks.
if form == 'probe' then
  local refusal = redis.pcall('ASKING').err or ''
  local standalone = string.find(refusal, 'cluster support disabled') or string.find(refusal, 'Unknown .*command')
  -- Without GET, a thin lock could be taken but neither renewed nor released.
  local value = standalone and redis.pcall('GET', key)
  if standalone and (type(value) ~= 'table' or string.find(value.err, 'WRONGTYPE')) then
    form, flags = 'thin', '-s'
  end
end
if form == 'thin' and now < not_after then
  local value = thin_value(token, now_text, format(DIGITS, now + ttl * 1000), params)
  local set = redis.pcall('SET', key, value, 'NX', 'PX', ttl)
  if set and set.ok then
    return flags == '-' and now or format(REPLY_FORMAT, 'held', flags, now, now, now, now + ttl * 1000)
  elseif set then
    flags = '-' -- The user may not SET.
  end
end

local key_length, limit = tonumber(ARGV[6]), ARGV[9] and tonumber(ARGV[9]) or DEFAULT_LIMIT
local max_text, echo, since = (ARGV[11] or 0) + 0, ARGV[7] == '1', (ARGV[12] or 0) + 0
local ticket, head_start = (ARGV[13] or 0) + 0, (ARGV[14] or 0) + 0
local token_prefix = sub(token, 1, TOKEN_PREFIX_LENGTH)

--include common
if FAST_PATHS and now < not_after and since == 0 and flags == '-' then
  --include fast_acquire
  local lock, tombstones_end = read_lock(call('TYPE', key).ok)
  local answer = lock and acquire(lock, tombstones_end)
  if answer then
    return answer
  end
end

--include admission
--include late
--include echo
--include record

local requested = new_entry(token, params)

-- Reports whether another client has an entry for the same call to a Majority.
-- Two of the Majority's servers are then one and the same.
local function has_duplicate_server()
  local pointers = stored_members('t' .. token_prefix)
  if lock.thin and sub(first_holder().token, 1, TOKEN_PREFIX_LENGTH) == token_prefix then
    return first_holder().client ~= requested.client
  elseif #pointers == 0 then
    lock.entries[token] = false -- The token has no entry, so get_entry need not look.
  end
  for _, pointer in ipairs(pointers) do
    if get_entry(match(pointer, '^t(%S+)')).client ~= requested.client then
      return true
    end
  end
end

-- Dead waiters stay in the queue until they reach its head, and must not make it full. So if the queue looks
-- full, the live waiters are counted, by session. With too many sessions to count, the queue is full.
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

local function goes_first()
  return lock.waiters == 0
    or limit > 0 and ticket > 0 and format('q%016d%s', ticket, token) < sub(first_waiter().member, 1, TOKEN_END)
end

local function enqueue()
  if ticket > 0 and goes_first() then
    -- A client assumes that its waiters have left the queue if their tickets are below the head's.
    -- This request lowers the head's ticket, so the trailer stores the previous one as overtaken.
    local trailer = get_trailer()
    trailer.overtaken = max(trailer.overtaken, lock.waiters > 0 and first_waiter().stamp or max(lock.last, now))
    trailer.overtaken_at, trailer.changed = now, true
  end
  requested.stamp = ticket > 0 and ticket or next_stamp()
  lock.last = max(lock.last, requested.stamp)
  put_entry(requested)
  local session = get_session(requested.client) or { first = requested.stamp, waiters = 0 }
  session.deadline, session.first = now + SESSION_TTL, min(session.first, requested.stamp)
  session.waiters = session.waiters + 1
  put_session(requested.client, session)
end

local function refuse(status, rank, position)
  if lock.exclusive and record_kind(first_holder()) then
    flags = flags .. 'r'
  end
  return finish(status, rank, next_change(), position, lock.holders > 0 and first_holder().owner)
end

lock.is_new_request = true
if has_duplicate_server() then
  return reply('duplicate')
end
advance()
local entry = live_entry(token)

-- Returns the status, the time and the member of the record that a Once should get, if there is one.
local function find_record()
  local live = lock.exclusive and record_kind(first_holder())
  if live then
    return live.status, 0, record_member(live, 0)
  end
  for _, kind in ipairs(since > 0 and { RESULT, FAILURE } or {}) do
    local member = record_member(kind, since)
    if member then
      return kind.status, tonumber(sub(member, 2, TIME_END)), member
    end
  end
end

if once and lock.header then
  local status, made_at, member = find_record()
  if member and max_text > 0 and #member - TIME_END > max_text then
    return finish('large', #member - TIME_END)
  elseif member then
    if entry and entry.state ~= RELEASED then
      remove(entry)
      advance()
    end
    return finish(status, made_at, 0, 0, sub(member, TIME_END + 1))
  end
end

if not entry then
  if is_late(token, not_after) then
    return finish('late')
  end
  entry = requested
  if ticket > 0 or head_start > 0 then
    ticket = max(min(ticket > 0 and ticket or now - head_start, max(lock.last, now)), 1)
  end
  if fits(entry) and goes_first() then
    grant(entry)
  elseif limit == 0 then
    return refuse('locked')
  elseif is_full() then
    return refuse('full')
  else
    enqueue()
  end
end
if entry.state == RELEASED then
  return finish('gone')
elseif entry.state ~= WAITING then
  return finish('held', entry.stamp, entry.fence, entry.deadline)
end

local position = lock.waiters
if entry ~= requested or ticket > 0 then
  flush()
  position = call('ZLEXCOUNT', key, '[q', '[' .. entry.member)
end
test_channel(requested, key_length, echo)
return refuse('queued', entry.stamp, position)
