-- The operations. Each may run twice, or late. Each costs O(log n) in the
-- lock's entries, plus its steps, unless its header says otherwise.
--
-- They return <status> <stamp> <fence> <deadline> <text>, or fewer.

local operations = {}

local function holding(status, entry)
  return status, entry.stamp, entry.fence, entry.deadline
end

-- For a waiter, <deadline> is when to look again and <text> names a holder.
local function waiting(status, lock, ticket)
  return status, ticket, 0, next_change(lock), lock.holders > 0 and first_holder(lock).owner
end

-- The dead stay in the queue until they reach its head, and must not fill it.
-- Only a queue that looks full is counted, by session; too many to count is full.
local function is_full(lock, limit)
  if lock.waiters < limit then
    return false
  end
  local live, bound = 0, 16 * STEPS
  local members = range(lock, '[s', '(t', format('%d', bound))
  for _, member in ipairs(members) do
    local session = parse_session(member)
    if session.deadline > now then
      live = live + session.waiters
    end
  end
  return live >= limit or #members == bound
end

-- acquire <token> <limit> <mode> <request>
-- Grants, or joins a queue of fewer than <limit>. A limit of 0 never joins.
-- Replies held, queued, locked or full. A repeat reports what the first copy got.
function operations.acquire(lock, token, arguments)
  local limit, request = match(arguments, '^(%d+) (.*)')
  lock.newcomer = true
  settle(lock)
  local entry = lock.header and live_entry(lock, token)
  if not entry then
    entry = new_entry(token, request)
    if lock.waiters == 0 and fits(lock, entry) then
      grant(lock, entry, math.huge)
    elseif limit == '0' then
      return waiting('locked', lock, 0)
    elseif is_full(lock, tonumber(limit)) then
      return waiting('full', lock, 0)
    else
      enqueue(lock, entry)
    end
  end
  if entry.state == WAITING then
    return waiting('queued', lock, entry.stamp)
  end
  return holding('held', entry)
end

-- Every change of mode passes through reading, so each upgrade gets a new fence.
local function change_mode(lock, entry, mode, fence)
  entry.mode, entry.fence = READ, fence
  if mode == EXCLUSIVE then
    lock.upgrader = lock.upgrader or entry.token
  elseif lock.upgrader == entry.token then
    lock.upgrader = false
  end
end

-- keep <token> <stamp> <extension> <max hold> <sequence> <mode> <fence>
-- Keeps the hold granted at <stamp> (0: whenever) for its first full TTL and for
-- <extension> from now, but not past <max hold> (0: none). Never shortens it.
-- With a <sequence> above the last one seen, it also moves to <mode>.
-- It always writes, because WAIT covers only what its own connection wrote.
-- Replies held, upgrading, refused (another is upgrading), queued or gone.
function operations.keep(lock, token, arguments)
  local stamp, extension, max_hold, sequence, mode, fence = match(arguments, '^(%d+) (%d+) (%d+) (%d+) (.) (%d+)')
  settle(lock)
  local entry = live_entry(lock, token)
  if not entry or entry.state == RELEASED or stamp ~= '0' and tonumber(stamp) ~= entry.stamp then
    return 'gone'
  elseif entry.state == WAITING then
    return waiting('queued', lock, entry.stamp)
  end

  local deadline = math.max(entry.stamp + entry.ttl, now + tonumber(extension))
  if max_hold ~= '0' then
    deadline = math.min(deadline, entry.stamp + tonumber(max_hold))
  end
  local changing = tonumber(sequence) > entry.sequence
  if changing and lock.upgrader then
    live_entry(lock, lock.upgrader) -- If it is dead, settle may have stopped short of it.
  end
  take_entry(lock, entry)
  entry.deadline = math.max(entry.deadline, deadline)
  if changing then
    entry.sequence = tonumber(sequence)
    change_mode(lock, entry, mode, tonumber(fence))
  end
  put_entry(lock, entry)
  if changing then
    settle(lock)
  end

  if lock.upgrader == token then
    return holding('upgrading', entry)
  end
  return holding(entry.mode == mode and 'held' or 'refused', entry)
end

-- release <token> <not before>
-- Gives up a hold or a place. A hold stays, beyond renewal, until the time <not before>.
-- Replies done or gone. A repeat changes nothing, and may reply either.
function operations.release(lock, token, not_before)
  local entry = live_entry(lock, token)
  if entry and entry.state ~= RELEASED then
    remove(lock, entry)
    if entry.state == HOLDING and tonumber(not_before) > now then
      entry.state = RELEASED
      put_holder(lock, entry, tonumber(not_before))
    end
  end
  settle(lock)
  return entry and 'done' or 'gone'
end

-- beat <client> <echo>
-- Keeps the client's waiters alive, and sends an empty message to the channel
-- whose prefix is <echo> bytes long (-: none). Replies beat, with a <stamp> below
-- which no ticket of this client is still waiting (0: none is). Waiters leave the
-- queue unasked only at its head or with their session, so that one number finds
-- every lost grant and every lost place.
function operations.beat(lock, client, echo)
  local session = live_session(lock, client)
  if session then
    prolong(lock, client, session)
  end
  if echo ~= '-' then
    notify(lock, { token = '', prefix = echo, client = client }, '')
  end
  settle(lock)
  local front = 0
  if session and session.waiters > 0 then
    front = math.max(session.first, first_waiter(lock).stamp)
  end
  return 'beat', front, 0, next_change(lock)
end

-- settle -
-- Continues where a call ran out of steps. Replies done.
function operations.settle(lock)
  settle(lock)
  return 'done'
end

-- transfer <token> <new token> <ttl> <prefix> <client> <owner> <metadata>
-- Moves a hold to a new token and client. Empty metadata keeps the old.
-- Replies held or gone. A repeat finds the new token, and replies held.
function operations.transfer(lock, token, arguments)
  local new_token, holder, metadata = match(arguments, '^(%S+) (%d+ %d+ %S+ %S*) (.*)')
  local entry = live_entry(lock, new_token) or live_entry(lock, token)
  if not entry or entry.state ~= HOLDING then
    return 'gone'
  end
  remove(lock, entry)
  local size, old_metadata = match(entry.request, '^(%d+ %d+) %d+ %d+ %S+ %S* (.*)')
  entry.token = new_token
  entry.request = size .. ' ' .. holder .. ' ' .. (metadata ~= '' and metadata or old_metadata)
  put_entry(lock, entry)
  return holding('held', entry)
end

-- evict <token> <fence>
-- Ends a hold against its holder's will, if it has <fence> (0: any), and tells the holder.
-- Replies done or gone. A repeat replies gone.
function operations.evict(lock, token, fence)
  local entry = live_entry(lock, token)
  local found = entry and entry.state ~= WAITING and (fence == '0' or tonumber(fence) == entry.fence)
  if found then
    remove(lock, entry)
    notify(lock, entry, 'gone')
  end
  settle(lock)
  return found and 'done' or 'gone'
end

-- page <cursor>
-- Reads the live holders and then waiters that follow <cursor> ('d' to start).
-- Replies page. Its <text> is the next cursor (empty at the end), and then a line
-- for each entry: <token> <state> <stamp> <fence> <deadline> <mode> <request>.
function operations.page(lock, cursor)
  local size = 4 * STEPS
  local members = range(lock, '(' .. cursor, '(r', format('%d', size))
  local lines = { members[size] and sub(members[size], 1, 39) .. '!' or '' }
  for _, member in ipairs(members) do
    local entry = entry_at(lock, member)
    local live = is_live(lock, entry)
    if live then
      lines[#lines + 1] = format('%s %s %d %d %d %s ', entry.token, entry.state, entry.stamp, entry.fence,
        entry.state == WAITING and live.deadline or entry.deadline, entry.mode) .. entry.request
    end
  end
  return 'page', 0, 0, 0, table.concat(lines, '\n')
end
