-- Runs several plain acquires and releases, as their own scripts would one after another.
--
--   KEYS        the key of each call, or one key for all. docs/design.md says when there may be several
--   not_after   the time from which the acquires of this attempt do nothing
--   releases    "<n> releases" if the first n calls are releases, or else 0. The other calls are acquires
--
-- Two arguments follow for each call. acquire.lua and release.lua explain their parts.
--
--   a release    token, fence with 16 digits
--   an acquire   token, "acquire <form> <ttl> <limit> <echo> <key_length> <params>"
--
-- It saves the cost of a script for each call. It also reads the clock once, deletes thin locks together, and
-- reads and writes a lock once for all of the holders that come and go. Any other call runs its own script.
-- That takes several times as long, and a batch blocks the server. So after MAX_SLOW_CALLS of those, it skips the rest of them.
--
-- Replies with a line for each call: its own reply, "skipped", or "!" and its error.
-- To repeat it is to repeat each call. Cost: that of the calls.

--include clock
--include thin_acquire
--include thin_release
--include fast_acquire
--include fast_release

local function run_acquire(KEYS, ARGV)
  --script acquire
end

local function run_release(KEYS, ARGV)
  --script release
end

local MAX_SLOW_CALLS = 16

local keys = KEYS
local args = ARGV
local not_after = tonumber(args[2])
local releases = tonumber(match(args[3], '^%d+'))
local count = (#args - 3) / 2

local now, clock_error = read_clock()
if not now then
  return clock_error
end
local now_text = format(DIGITS, now)

local replies = {}
local slow_calls = 0
-- The simple locks whose changes have not been written yet, by key. Each also lists the calls that have changed it.
local open_locks = {}
-- Most acquires of a batch differ only in their token, so the rest is parsed once. That has times, so it lasts as long as now does.
local requests = {}

local function add_request(words)
  local form, ttl, limit, echo, key_length, params = match(words, '^acquire (%a+) (%d+) (%d+) (%d) (%d+) (.*)')
  local request = parse_request(now, ttl, params)
  request.form = keeps_key and 'set' or form
  request.ttl = ttl
  request.limit = limit
  request.echo = echo
  request.key_length = key_length
  request.thin_rest = request.form == 'thin' and thin_rest(now, ttl, params)
  requests[words] = request
  return request
end

local function error_line(raised)
  return '!' .. string.gsub(type(raised) == 'table' and raised.err or tostring(raised), '\n', ' ')
end

-- Runs call i by its own script.
local function run_alone(i)
  slow_calls = slow_calls + 1
  if slow_calls > MAX_SLOW_CALLS then
    replies[i] = 'skipped'
    return
  end
  local key = { keys[i] or keys[1] }
  local token = args[2 * i + 2]
  local fence_or_words = args[2 * i + 3]
  local ok, reply
  if i <= releases then
    ok, reply = pcall(run_release, key, { 'release', token, fence_or_words })
  elseif evicts then -- The frame refuses only an acquire that comes alone.
    ok = true
    reply = 'evicts'
  else
    local request = requests[fence_or_words] or add_request(fence_or_words)
    ok, reply = pcall(run_acquire, key, {
      'acquire', token, request.params, request.ttl, args[2], request.key_length, request.echo, request.form, request.limit,
    })
  end
  if not ok or type(reply) == 'table' then
    reply = error_line(reply)
  elseif type(reply) == 'number' then
    reply = format(DIGITS, reply)
  end
  replies[i] = reply
  -- That script has read the clock again, and may have deleted a key whose last fence is later than now.
  now = read_clock() or now
  now_text = format(DIGITS, now)
  requests = {}
end

-- Writes the changes of an open lock. If memory is full, nothing is written, and each of its calls runs again by its own script.
local function close_lock(key)
  local lock = open_locks[key]
  open_locks[key] = nil
  local ok, written = pcall(write_holders, lock)
  if ok and written then
    return
  end
  for _, i in ipairs(lock.calls) do
    if ok then
      run_alone(i)
    else
      replies[i] = error_line(written)
    end
  end
end

local calls_by_key
local function count_calls_by_key()
  calls_by_key = {}
  for i = 1, count do
    local key = keys[i] or keys[1]
    calls_by_key[key] = (calls_by_key[key] or 0) + 1
  end
  return calls_by_key
end

-- Returns the lock at a key if it is simple and has no waiters.
local function open_simple_lock(key)
  local members = first_members(key, call('TYPE', key).ok)
  local lock = members and read_simple_lock(key, members, now, now_text, keeps_key)
  if not lock or lock.waiters > 0 then
    return nil
  end
  lock.calls = {}
  lock.tokens = {}
  open_locks[key] = lock

  -- Looking for one token costs about as much as reading eight holders.
  local calls = (calls_by_key or count_calls_by_key())[key]
  if calls > 1 and lock.holders <= 8 * calls then
    lock.by_prefix = {}
    for _, member in ipairs(call('ZRANGEBYLEX', key, '[d', '(e')) do
      lock.by_prefix[sub(member, TOKEN_START, TIME_END + TOKEN_PREFIX_LENGTH)] = member
    end
  end
  return lock
end

-- Tries the fast paths for call i. Returns its reply, or nil if its own script must run.
local function run_fast(i, key)
  local token = args[2 * i + 2]
  local fence_or_words = args[2 * i + 3]
  local lock = open_locks[key]
  local request = i > releases and (requests[fence_or_words] or add_request(fence_or_words))
  if request and now >= not_after then
    return nil
  elseif request and request.thin_rest then
    return not lock and thin_acquire(key, token, request.thin_rest, request.ttl) and now_text
  end

  lock = lock or open_simple_lock(key)
  -- The fast paths look for a token in Redis, which does not have the changes of this batch yet.
  local token_prefix = sub(token, 1, TOKEN_PREFIX_LENGTH)
  if not lock or lock.tokens[token_prefix] then
    return nil
  end
  local reply
  if request then
    reply = fast_acquire(lock, token, request)
  else
    reply = fast_release(lock, token, tonumber(fence_or_words))
  end
  if reply then
    lock.tokens[token_prefix] = true
    lock.calls[#lock.calls + 1] = i
  end
  if reply == lock.now then -- This is the short reply of a grant, which is a number.
    return lock.now_text
  end
  return reply
end

-- MGET gives no value for a key of another type. If MGET or DEL fails, the releases run one by one below.
local function release_thin_locks()
  local values = redis.pcall('MGET', unpack(keys, 1, releases))
  local released = {}
  for i = 1, #values do
    if may_delete_thin_lock(values[i], args[2 * i + 2], args[2 * i + 3], now_text) then
      released[#released + 1] = keys[i]
      replies[i] = 'done'
    end
  end
  if #released > 0 and type(redis.pcall('DEL', unpack(released))) ~= 'number' then
    replies = {}
  end
end
if releases > 0 and #keys > 1 then
  release_thin_locks()
end

-- A pcall for each call would cost time. So one pcall runs the calls until one raises an error, and the next goes on after that call.
local i = 1
local function run_rest()
  while i <= count do
    local key = keys[i] or keys[1]
    if not replies[i] and not in_grace and not evicts then
      replies[i] = run_fast(i, key)
    end
    if not replies[i] then
      if open_locks[key] then
        close_lock(key)
      end
      run_alone(i)
    end
    i = i + 1
  end
end
while i <= count do
  local ok, raised = pcall(run_rest)
  if not ok then
    replies[i] = error_line(raised)
    i = i + 1
  end
end

-- In the order of the keys, because the order of a Lua table differs between servers.
for _, key in ipairs(next(open_locks) and keys or {}) do
  if open_locks[key] then
    close_lock(key)
  end
end
return table.concat(replies, '\n')
