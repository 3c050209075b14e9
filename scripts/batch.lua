-- Runs several plain acquires and releases, as their own scripts would one after another.
--
--   KEYS        the key of each call, or one key for all. docs/design.md says when there may be several
--   not_after   the time from which the acquires of this attempt do nothing
--
-- Three arguments follow for each call. acquire.lua and release.lua explain them.
--
--   an acquire   "<form> <ttl> <limit> <echo> <key_length> acquire", token, params
--   a release    "release", token, fence
--
-- It saves the cost of a script for each call. It also reads the clock once, and reads and writes
-- a lock once for all of the holders that come and go. Any other call runs its own script.
--
-- Replies with a line for each call: its own reply, or "!" and its error.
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

local keys = KEYS
local args = ARGV
local not_after = tonumber(args[2])
local count = (#args - 2) / 3

local now, clock_error = read_clock()
if not now then
  return clock_error
end
local now_text = format(DIGITS, now)

local replies = {}
-- The simple locks whose changes have not been written yet, by key. Each also lists the calls that have changed it.
local open_locks = {}
-- Most acquires of a batch begin with the same words, so those are parsed once.
local parsed = {}

local function parse(words)
  local form, ttl, limit, echo, key_length = match(words, '^(%a+) (%d+) (%d+) (%d) (%d+)')
  parsed[words] = { form = keeps_key and 'set' or form, ttl = ttl, limit = limit, echo = echo, key_length = key_length }
  return parsed[words]
end

local function error_line(raised)
  return '!' .. string.gsub(type(raised) == 'table' and raised.err or tostring(raised), '\n', ' ')
end

-- Runs call i by its own script.
local function run_alone(i)
  local key = { keys[i] or keys[1] }
  local words, token, params_or_fence = args[3 * i], args[3 * i + 1], args[3 * i + 2]
  local ok, reply
  if words == 'release' then
    ok, reply = pcall(run_release, key, { 'release', token, params_or_fence })
  elseif evicts then -- The frame refuses only an acquire that comes alone.
    ok = true
    reply = 'evicts'
  else
    local acquire = parsed[words] or parse(words)
    ok, reply = pcall(run_acquire, key, {
      'acquire', token, params_or_fence, acquire.ttl, args[2], acquire.key_length, acquire.echo, acquire.form, acquire.limit,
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

-- Tries the fast paths for call i. Returns its reply, or nil if its own script must run.
local function run_fast(i, key)
  local words, token, params_or_fence = args[3 * i], args[3 * i + 1], args[3 * i + 2]
  local acquire = words ~= 'release' and (parsed[words] or parse(words))
  local lock = open_locks[key]
  if acquire and now >= not_after then
    return nil
  elseif not lock then
    if acquire and acquire.form == 'thin' then
      return thin_acquire(key, now, token, params_or_fence, acquire.ttl, not_after) and now_text
    end
    local kind = call('TYPE', key).ok
    if kind == 'string' then
      return not acquire and thin_release(key, now, token, params_or_fence + 0)
    end
    lock = read_simple_lock(key, kind, now, now_text, keeps_key)
    if not lock or lock.waiters > 0 then
      return nil
    end
    lock.calls = {}
    lock.tokens = {}
    open_locks[key] = lock
  end

  -- The fast paths look for a token in Redis, which does not have the changes of this batch yet.
  local token_prefix = sub(token, 1, TOKEN_PREFIX_LENGTH)
  if lock.tokens[token_prefix] or (acquire and acquire.form == 'thin') then
    return nil
  end
  local reply
  if acquire then
    reply = fast_acquire(lock, token, params_or_fence, acquire.ttl)
  else
    reply = fast_release(lock, token, params_or_fence + 0)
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

-- A pcall for each call would cost time. So one pcall runs the calls until one raises an error, and the next goes on after that call.
local i = 1
local function run_rest()
  while i <= count do
    local key = keys[i] or keys[1]
    replies[i] = not in_grace and not evicts and run_fast(i, key)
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
for _, key in ipairs(keys) do
  if open_locks[key] then
    close_lock(key)
  end
end
return table.concat(replies, '\n')
