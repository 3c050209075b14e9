-- Reads and writes the members of a lock, for the engine. A thin lock is
-- read as the set that it stands for, and becomes that set at the first change.
--
-- Changes are collected in lock.pending, and flush writes them together. Entries and sessions are
-- read once and cached. Their order is always read from Redis, after a flush.
--include common

local min = math.min
local max = math.max

-- Raises an error if something is missing from the lock. The client knows this text, and returns ErrWrongKey.
local function must(value)
  return value or error('interlock: damaged lock')
end

local function flush(lock)
  local pending = lock.pending
  local thin = lock.thin
  if not pending then
    return
  end
  lock.pending = false
  lock.thin = false
  local added = {}
  local removed = {}
  local adds = 0
  local removes = 0
  for member, present in pairs(pending) do
    if present then
      added[adds + 1] = '0'
      added[adds + 2] = member
      adds = adds + 2
    else
      removed[removes + 1] = member
      removes = removes + 1
    end
  end
  if thin then
    call('DEL', lock.key)
  end
  -- Adding comes first so that the set is never empty, which would delete the key.
  if adds > 0 and type(redis.pcall('ZADD', lock.key, unpack(added))) == 'table' then
    if thin then
      -- The user may not write sets. The holder gets its lock back before the error is raised.
      call('SET', lock.key, thin.value, 'PX', format('%d', thin.left + 1))
    elseif not lock.is_new_request then
      -- When memory is full, Redis refuses only the first write of a script, and only if that can use memory.
      -- Holders and waiters must go on, so they begin with a write that removes nothing. A new request gets the error.
      call('ZREM', lock.key, '')
    end
    call('ZADD', lock.key, unpack(added))
  end
  if removes > 0 then
    call('ZREM', lock.key, unpack(removed))
  end
end

-- Puts the member new in the place of old. Either may be nil.
local function replace(lock, old, new)
  local pending = lock.pending or {}
  lock.pending = pending
  lock.changed = true
  if old then
    pending[old] = false
  end
  if new then
    pending[new] = true
  end
end

-- Returns up to limit members in order, including the changes of this call.
local function range(lock, from, to, limit)
  flush(lock)
  return call('ZRANGEBYLEX', lock.key, from, to, 'LIMIT', '0', limit)
end

-- Returns the members that were in the set at the start of the call and begin with prefix.
local function stored_members(lock, prefix)
  return lock.header and call('ZRANGEBYLEX', lock.key, '[' .. prefix, '(' .. prefix .. '~') or {}
end

-- Entries: one for each holder and each waiter. A waiter's stamp is its ticket.
-- The mode can change, so an entry keeps it apart from the rest of its params.

local function new_entry(token, mode_and_params)
  local mode, permits, capacity, ttl, prefix, client, owner = match(mode_and_params, PARAMS_PATTERN)
  return {
    token = token,
    member = false,
    state = WAITING,
    stamp = 0,
    fence = 0,
    deadline = 0,
    sequence = 0,
    mode = must(mode),
    params = sub(mode_and_params, 3),
    permits = tonumber(permits),
    capacity = tonumber(capacity),
    ttl = tonumber(ttl) * 1000,
    prefix = prefix,
    client = client,
    owner = owner,
  }
end

local function entry_at(lock, member)
  local token = sub(must(member), TOKEN_START, TOKEN_END)
  local entry = lock.entries[token]
  if not entry then
    local state, stamp, fence, sequence, rest = match(member, ENTRY_PATTERN, TOKEN_END + 1)
    local time = must(state and tonumber(sub(member, 2, TIME_END)))
    entry = new_entry(token, sub(member, rest))
    entry.member = member
    entry.state = state
    entry.stamp = time
    if state ~= WAITING then
      entry.stamp = tonumber(stamp)
      entry.fence = tonumber(fence)
      entry.sequence = tonumber(sequence)
      entry.deadline = time
    end
    lock.entries[token] = entry
  end
  return entry
end

-- Returns the entry of a token, even if it has expired. The cache has false for a token that has none.
local function get_entry(lock, token)
  local entry = lock.entries[token]
  if entry ~= nil then
    return entry
  end
  local pointer = stored_members(lock, 't' .. token)[1]
  return pointer and entry_at(lock, stored_members(lock, sub(pointer, -TIME_END) .. token)[1])
end

-- Adds an entry to the lock (delta 1) or takes it out (delta -1).
local function apply_entry(lock, entry, delta)
  local present = delta > 0
  local member = entry.member
  local pending = lock.pending or {}
  pending[member] = present
  pending[pointer_to(member)] = present
  lock.pending = pending
  lock.changed = true
  lock.entries[entry.token] = present and entry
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
local function unlink_entry(lock, entry)
  apply_entry(lock, entry, -1)
end

local function put_entry(lock, entry)
  local params = entry.mode .. ' ' .. entry.params
  if entry.state == WAITING then
    entry.member = 'q' .. format(DIGITS, entry.stamp) .. entry.token .. ' w 0 0 0 ' .. params
  else
    entry.member = holder_member(format(DIGITS, entry.deadline), entry.token, entry.state,
      format(DIGITS, entry.stamp), format(DIGITS, entry.fence), format('%d', entry.sequence), params)
  end
  apply_entry(lock, entry, 1)
end

-- Returns the holder that expires first. There must be one.
local function first_holder(lock)
  lock.first_holder_member = lock.first_holder_member or range(lock, '[d', '(e', '1')[1]
  return entry_at(lock, lock.first_holder_member)
end

-- Sessions: one for each client with waiters. Its deadline is that of all of them.

local function parse_session(member)
  local deadline, waiters = match(member, SESSION_PATTERN)
  return { member = member, deadline = tonumber(must(deadline)), waiters = tonumber(waiters) }
end

local function get_session(lock, client)
  local session = lock.sessions[client]
  if session == nil then
    local member = stored_members(lock, 's' .. client .. ' ')[1]
    session = member and parse_session(member) or false
    lock.sessions[client] = session
  end
  return session
end

-- Returns the session that keeps a waiter alive, if one does.
local function session_of(lock, waiter)
  local session = get_session(lock, waiter.client)
  return session and session.deadline > lock.now and session
end

-- The trailer has the fields that most locks do not need. After a change, set its field changed.
local function get_trailer(lock)
  if not lock.trailer then
    local member = stored_members(lock, 'u ')[1]
    local tombstones_end = 0
    local capacity = 0
    local capacity_ends = 0
    local overtaken = 0
    local overtaken_at = 0
    if member then
      tombstones_end, capacity, capacity_ends, overtaken, overtaken_at = match(member, TRAILER_PATTERN)
    end
    lock.trailer = {
      member = member,
      changed = false,
      tombstones_end = tonumber(must(tombstones_end)),
      capacity = tonumber(capacity),
      capacity_ends = tonumber(capacity_ends),
      overtaken = tonumber(overtaken),
      overtaken_at = tonumber(overtaken_at),
    }
  end
  return lock.trailer
end

-- Returns a reply, and writes nothing. After a change to the lock, use finish instead.
local function reply(lock, status, a, b, c, text)
  return format(REPLY_FORMAT, status, lock.flags, lock.now, a or 0, b or 0, c or 0) .. (text or '')
end

-- Reads the lock at a key. If the key holds something else, it returns nil and the reply that says so.
-- frame/checked.lua explains in_grace and keeps_key.
local function open_lock(key, now, flags, in_grace, keeps_key)
  local lock = {
    key = key,
    now = now,
    flags = flags, -- of the reply
    in_grace = in_grace,
    keeps_key = keeps_key,

    -- The header as it is stored, and its fields as they are now.
    header = false,
    last = 0,
    exclusive = false,
    holders = 0,
    permits = 0,
    waiters = 0,
    upgrader = false,

    -- What has been read so far.
    thin = false,
    entries = {},
    sessions = {},
    first_holder_member = false,
    trailer = false,

    -- What is still to be written and published.
    changed = false,
    pending = false,
    messages = {},
  }

  local kind = call('TYPE', key).ok
  if kind == 'none' then
    return lock
  end
  if kind == 'zset' then
    local members = call('ZRANGE', key, '0', '1')
    if not read_header(lock, members[1]) then
      local newer = match(members[1], '^#interlock (%d+) ')
      return nil, reply(lock, 'wrong', 0, 0, 0, newer and 'a lock in format ' .. newer or 'a zset that is no lock')
    end
    lock.first_holder_member = lock.holders > 0 and members[2]
    return lock
  end

  -- A string that expires is a thin lock, or the lock of another library.
  local left = kind == 'string' and call('PTTL', key) or -1
  if left < 0 then
    return nil, reply(lock, 'wrong', 0, 0, 0, 'a ' .. kind .. ' that is no lock')
  end
  -- A user who may not GET cannot tell the two apart, and waits for the key to go.
  local value = redis.pcall('GET', key)
  local token, stamp, deadline, params = match(type(value) == 'string' and value or '', THIN_PATTERN)
  if not token then
    return nil, reply(lock, 'foreign', 0, now + left * 1000)
  end
  local entry = new_entry(token, params)
  entry.state = HOLDING
  entry.deadline = tonumber(deadline)
  entry.stamp = tonumber(stamp)
  entry.fence = tonumber(stamp)
  put_entry(lock, entry)
  lock.thin = { value = value, left = left }
  lock.last = entry.stamp
  -- The members are pending now, but a call that changes nothing else must leave the lock thin.
  lock.changed = false
  return lock
end
