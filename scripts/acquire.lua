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
--           grace: the server is in its grace period, and nothing was done
--           duplicate, late, foreign or wrong
-- The flag s says that the probe passed. A repeat reports what the first attempt got.
-- Cost: O(log n), or O(clients) if the queue looks full.
--
-- scripts.go explains in_grace and keeps_key, and why each include comes as late as it can.

--include format
--include clock

-- The model check replaces this line, to run without the fast paths too.
local use_fast_paths = true

if in_grace then
  return 'grace'
end

local key = KEYS[1]
local token = ARGV[2]
local params = ARGV[3]
local ttl = ARGV[4]
-- Adding 0 turns text into a number, and costs less than a call to tonumber.
local not_after = ARGV[5] + 0
-- A string without an expiry would not look like a lock to other libraries, or to earlier releases.
local form = keeps_key and 'set' or ARGV[8] or 'thin'
local once = ARGV[10] == '1'

local now, clock_error = read_clock()
if not now then
  return clock_error
end

if use_fast_paths and once and form ~= 'probe' then
  --include fast_record
  local answer = fast_record(key, now, format(DIGITS, now), token, tonumber(ARGV[11] or 0))
  if answer then
    return answer
  end
end

local flags = NO_FLAGS
if form == 'probe' then
  --include probe
  if allows_thin_locks(key) then
    form = 'thin'
    flags = '-s'
  end
end
if form == 'thin' and now < not_after then
  --include thin_acquire
  local granted, may_not_set = thin_acquire(key, token, thin_rest(now, ttl, params), ttl)
  if granted and flags == NO_FLAGS then
    return now
  elseif granted then
    -- The short reply has no room for the flag of the probe.
    return format(REPLY_FORMAT, 'held', flags, now, now, now, now + ttl * 1000)
  elseif may_not_set then
    flags = NO_FLAGS
  end
end

-- The other arguments are read only now, because a thin lock does not need them.
local key_length = ARGV[6] + 0
local echo = ARGV[7] == '1'
local limit = (ARGV[9] or DEFAULT_LIMIT) + 0
local max_text = (ARGV[11] or 0) + 0
local since = (ARGV[12] or 0) + 0
local ticket = (ARGV[13] or 0) + 0
local head_start = (ARGV[14] or 0) + 0

--include fast_join
local may_be_fast = use_fast_paths and since == 0 and flags == NO_FLAGS and now < not_after
local members = may_be_fast and first_members(key, call('TYPE', key).ok)
local is_exclusive = members and sub(members[1] or '', EXCLUSIVE_POSITION, EXCLUSIVE_POSITION) == '1'
-- Only the engine gives a waiter a rank of its own, sends an echo, and reports a key that a hook has rewritten.
local may_join_fast = ticket == 0 and head_start == 0 and not echo and #key == key_length
if is_exclusive and may_join_fast then
  local answer = fast_join(key, members, now, token, params, limit, keeps_key, nil)
  if answer then
    return answer
  end
end

--include common
if members and not is_exclusive then
  --include fast_acquire
  local simple = read_simple_lock(key, members, now, format(DIGITS, now), keeps_key)
  local request = parse_request(now, ttl, params)
  local answer, must_wait
  if simple then
    answer, must_wait = fast_acquire(simple, token, request)
  end
  if answer and write_holders(simple) then
    return answer
  end
  if must_wait and may_join_fast then
    --include fast_waiter
    -- If the head of the queue is dead or can enter, the engine must serve the queue first.
    local head = simple.waiters > 0 and blocked_waiter(simple, '0')
    if head or simple.waiters == 0 then
      answer = fast_join(key, members, now, token, params, limit, keeps_key, head and head.session_ends)
    end
    if answer then
      return answer
    end
  end
end

--include admission
--include late
--include echo
--include record

local lock, refusal = open_lock(key, now, flags, in_grace, keeps_key)
if not lock then
  return refusal
end
local token_prefix = sub(token, 1, TOKEN_PREFIX_LENGTH)
local requested = new_entry(token, params)

-- Reports whether another client has an entry for the same call to a Majority.
-- Two of the Majority's servers are then one and the same.
local function has_duplicate_server()
  local pointers = stored_members(lock, 't' .. token_prefix)
  if lock.thin and sub(first_holder(lock).token, 1, TOKEN_PREFIX_LENGTH) == token_prefix then
    return first_holder(lock).client ~= requested.client
  elseif #pointers == 0 then
    lock.entries[token] = false -- The token has no entry, so get_entry need not look.
  end
  for _, pointer in ipairs(pointers) do
    if get_entry(lock, match(pointer, '^t(%S+)')).client ~= requested.client then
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
  local live = 0
  local bound = 512
  local members = range(lock, '[s', '(t', format('%d', bound))
  for _, member in ipairs(members) do
    local session = parse_session(member)
    if session.deadline > now then
      live = live + session.waiters
    end
  end
  return live >= limit or #members == bound
end

-- Reports whether the request ranks before every waiter. One that does not wait (limit 0) never overtakes.
local function goes_first()
  if lock.waiters == 0 then
    return true
  end
  return limit > 0 and ticket > 0 and format('q%016d%s', ticket, token) < sub(first_waiter(lock).member, 1, TOKEN_END)
end

local function enqueue()
  if ticket > 0 and goes_first() then
    -- A client assumes that its waiters have left the queue if their tickets are below the head's.
    -- This request lowers the head's ticket, so the trailer stores the previous one as overtaken.
    local trailer = get_trailer(lock)
    local previous_head = lock.waiters > 0 and first_waiter(lock).stamp or max(lock.last, now)
    trailer.overtaken = max(trailer.overtaken, previous_head)
    trailer.overtaken_at = now
    trailer.changed = true
  end
  requested.stamp = ticket > 0 and ticket or next_stamp(lock)
  lock.last = max(lock.last, requested.stamp)
  put_entry(lock, requested)
  local session = get_session(lock, requested.client) or { waiters = 0 }
  session.deadline = now + SESSION_TTL
  session.waiters = session.waiters + 1
  put_session(lock, requested.client, session)
end

local function refuse(status, rank, position)
  if lock.exclusive and record_kind(first_holder(lock)) then
    lock.flags = lock.flags .. 'r'
  end
  return finish(lock, status, rank, next_change(lock), position, lock.holders > 0 and first_holder(lock).owner)
end

lock.is_new_request = true
if has_duplicate_server() then
  return reply(lock, 'duplicate')
end
advance(lock)
local entry = live_entry(lock, token)

-- Returns the status, the time and the member of the record that a Once should get, if there is one.
local function find_record()
  local live = lock.exclusive and record_kind(first_holder(lock))
  if live then
    return live.status, 0, record_member(lock, live, 0)
  end
  for _, kind in ipairs(since > 0 and { RESULT, FAILURE } or {}) do
    local member = record_member(lock, kind, since)
    if member then
      return kind.status, tonumber(sub(member, 2, TIME_END)), member
    end
  end
end

if once and lock.header then
  local status, made_at, member = find_record()
  if member and max_text > 0 and #member - TIME_END > max_text then
    return finish(lock, 'large', #member - TIME_END)
  elseif member then
    if entry and entry.state ~= RELEASED then
      remove(lock, entry)
      advance(lock)
    end
    return finish(lock, status, made_at, 0, 0, sub(member, TIME_END + 1))
  end
end

if not entry then
  if is_late(lock, token, not_after) then
    return finish(lock, 'late')
  end
  entry = requested
  if ticket > 0 or head_start > 0 then
    local wanted = ticket > 0 and ticket or now - head_start
    -- A ticket from the future would move the lock's stamps ahead of the clock, and 0 would mean no ticket.
    local latest = max(lock.last, now)
    ticket = max(min(wanted, latest), 1)
  end
  if fits(lock, entry) and goes_first() then
    grant(lock, entry)
  elseif limit == 0 then
    return refuse('locked')
  elseif is_full() then
    return refuse('full')
  else
    enqueue()
  end
end
if entry.state == RELEASED then
  return finish(lock, 'gone')
elseif entry.state ~= WAITING then
  return finish(lock, 'held', entry.stamp, entry.fence, entry.deadline)
end

-- A new request without a ticket is the last waiter. The position of any other must be counted.
local position = lock.waiters
if entry ~= requested or ticket > 0 then
  flush(lock)
  position = call('ZLEXCOUNT', key, '[q', '[' .. entry.member)
end
test_channel(lock, requested, key_length, echo)
return refuse('queued', entry.stamp, position)
