-- Reads and writes the members of a lock, for the engine. A thin lock is
-- read as the set that it stands for, and becomes that set at the first change.
--
-- Changes are collected in lock.pending, and flush writes them together. Entries and sessions are
-- read once and cached. Their order is always read from Redis, after a flush.

local min, max = math.min, math.max

local lock = {
  header = false, thin = false, changed = false, pending = false, entries = {}, sessions = {},
  last = 0, exclusive = false, holders = 0, permits = 0, waiters = 0, upgrader = false,
  first_holder_member = false, trailer = false, messages = {},
}

-- Raises an error if something is missing from the lock. The client knows this text, and returns ErrWrongKey.
local function must(value)
  return value or error('interlock: damaged lock')
end

local function flush()
  local pending, thin = lock.pending, lock.thin
  if not pending then
    return
  end
  lock.pending, lock.thin = false, false
  local added, removed, adds, removes = {}, {}, 0, 0
  for member, present in pairs(pending) do
    if present then
      added[adds + 1], added[adds + 2], adds = '0', member, adds + 2
    else
      removed[removes + 1], removes = member, removes + 1
    end
  end
  if thin then
    call('DEL', key)
  end
  -- Adding comes first so that the set is never empty, which would delete the key.
  if adds > 0 and type(redis.pcall('ZADD', key, unpack(added))) == 'table' then
    if thin then
      -- The user may not write sets. The holder gets its lock back before the error is raised.
      call('SET', key, thin.value, 'PX', format('%d', thin.left + 1))
    elseif not lock.is_new_request then
      -- When memory is full, Redis refuses only the first write of a script, and only if that can use memory.
      -- Holders and waiters must go on, so they begin with a write that removes nothing. A new request gets the error.
      call('ZREM', key, '')
    end
    call('ZADD', key, unpack(added))
  end
  if removes > 0 then
    call('ZREM', key, unpack(removed))
  end
end

-- Puts the member new in the place of old. Either may be nil.
local function replace(old, new)
  local pending = lock.pending or {}
  lock.pending, lock.changed = pending, true
  if old then
    pending[old] = false
  end
  if new then
    pending[new] = true
  end
end

local function range(from, to, limit)
  flush()
  return call('ZRANGEBYLEX', key, from, to, 'LIMIT', '0', limit)
end

-- Returns the members that were in the set at the start of the call and begin with prefix.
local function stored_members(prefix)
  return lock.header and call('ZRANGEBYLEX', key, '[' .. prefix, '(' .. prefix .. '~') or {}
end

-- Entries: one for each holder and each waiter. A waiter's stamp is its ticket.
-- The mode can change, so an entry keeps it apart from the rest of its params.

local function new_entry(token, mode_and_params)
  local mode, permits, capacity, ttl, prefix, client, owner = match(mode_and_params, PARAMS_PATTERN)
  return {
    token = token, member = false, state = WAITING, stamp = 0, fence = 0, deadline = 0, sequence = 0,
    mode = must(mode), params = sub(mode_and_params, 3), permits = tonumber(permits), capacity = tonumber(capacity),
    ttl = tonumber(ttl) * 1000, prefix = prefix, client = client, owner = owner,
  }
end

local function entry_at(member)
  local token = sub(must(member), TOKEN_START, TOKEN_END)
  local entry = lock.entries[token]
  if not entry then
    local state, stamp, fence, sequence, rest = match(member, ENTRY_PATTERN, TOKEN_END + 1)
    local time = must(state and tonumber(sub(member, 2, TIME_END)))
    entry = new_entry(token, sub(member, rest))
    entry.member, entry.state, entry.stamp = member, state, time
    if state ~= WAITING then
      entry.stamp, entry.fence, entry.sequence = tonumber(stamp), tonumber(fence), tonumber(sequence)
      entry.deadline = time
    end
    lock.entries[token] = entry
  end
  return entry
end

local function get_entry(token)
  local entry = lock.entries[token]
  if entry ~= nil then
    return entry
  end
  local pointer = stored_members('t' .. token)[1]
  return pointer and entry_at(stored_members(sub(pointer, -TIME_END) .. token)[1])
end

-- Adds an entry to the lock (delta 1) or takes it out (delta -1).
local function apply_entry(entry, delta)
  local present, member = delta > 0, entry.member
  local pending = lock.pending or {}
  pending[member], pending[pointer_to(member)] = present, present
  lock.pending, lock.changed, lock.entries[entry.token] = pending, true, present and entry
  if entry.state == WAITING then
    lock.waiters = lock.waiters + delta
  else
    lock.holders = lock.holders + delta
    lock.permits = lock.permits + delta * entry.permits
    lock.exclusive = present and entry.mode == EXCLUSIVE
    lock.first_holder_member = present and lock.holders == 1 and member
  end
end

-- To change an entry: unlink it, set its fields, and put it.
local function unlink_entry(entry)
  apply_entry(entry, -1)
end

local function put_entry(entry)
  local params = entry.mode .. ' ' .. entry.params
  if entry.state == WAITING then
    entry.member = waiter_member(format(DIGITS, entry.stamp), entry.token, params)
  else
    entry.member = holder_member(format(DIGITS, entry.deadline), entry.token, entry.state,
      format(DIGITS, entry.stamp), format(DIGITS, entry.fence), format('%d', entry.sequence), params)
  end
  apply_entry(entry, 1)
end

-- Returns the holder that expires first. There must be one.
local function first_holder()
  lock.first_holder_member = lock.first_holder_member or range('[d', '(e', '1')[1]
  return entry_at(lock.first_holder_member)
end

-- Sessions: one for each client with waiters. Its deadline is that of all of them.

local function parse_session(member)
  local deadline, first, waiters = match(member, SESSION_PATTERN)
  return {
    member = member, deadline = tonumber(must(deadline)), first = tonumber(first), waiters = tonumber(waiters),
  }
end

local function get_session(client)
  local session = lock.sessions[client]
  if session == nil then
    local member = stored_members('s' .. client .. ' ')[1]
    session = member and parse_session(member) or false
    lock.sessions[client] = session
  end
  return session
end

-- Returns the session that keeps a waiter alive, if one does.
local function session_of(waiter)
  local session = get_session(waiter.client)
  return session and session.deadline > now and waiter.stamp >= session.first and session
end

-- The trailer has the fields that format 2 added. After a change, set its field changed.
local function get_trailer()
  if not lock.trailer then
    local member = stored_members('u ')[1]
    local tombstones_end, capacity, capacity_ends, overtaken, overtaken_at = 0, 0, 0, 0, 0
    if member then
      tombstones_end, capacity, capacity_ends, overtaken, overtaken_at = match(member, TRAILER_PATTERN)
    end
    lock.trailer = {
      member = member, changed = false, tombstones_end = tonumber(must(tombstones_end)),
      capacity = tonumber(capacity), capacity_ends = tonumber(capacity_ends),
      overtaken = tonumber(overtaken), overtaken_at = tonumber(overtaken_at),
    }
  end
  return lock.trailer
end

local function reply(status, a, b, c, text)
  return format(REPLY_FORMAT, status, flags, now, a or 0, b or 0, c or 0) .. (text or '')
end

-- Read the lock. The script ends here if the key holds something else.
do
  local kind = call('TYPE', key).ok
  if kind == 'zset' then
    local members = call('ZRANGE', key, '0', '1')
    if not read_header(lock, members[1]) then
      local newer = match(members[1], '^#interlock (%d+) ')
      return reply('wrong', 0, 0, 0, newer and 'a lock in format ' .. newer or 'a zset that is no lock')
    end
    lock.first_holder_member = lock.holders > 0 and members[2]
  elseif kind ~= 'none' then
    local left = kind == 'string' and call('PTTL', key) or -1
    if left < 0 then
      return reply('wrong', 0, 0, 0, 'a ' .. kind .. ' that is no lock')
    end
    -- A user who may not GET sees a thin lock as the format 1 release does.
    local value = redis.pcall('GET', key)
    local token, stamp, deadline, params = match(type(value) == 'string' and value or '', THIN_PATTERN)
    if not token then
      return reply('foreign', 0, now + left * 1000)
    end
    local entry = new_entry(token, params)
    entry.state, entry.deadline = HOLDING, tonumber(deadline)
    entry.stamp, entry.fence = tonumber(stamp), tonumber(stamp)
    put_entry(entry)
    lock.thin, lock.last, lock.changed = { value = value, left = left }, entry.stamp, false
  end
end
