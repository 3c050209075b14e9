-- Runs the operations that the shortcuts left: open, operate, close, publish.

local function run(key, line)
  local lock, refusal = open(key)
  if not lock then
    return refusal
  end
  local name, subject, arguments = match(line, '^(%S+) (%S+) ?(.*)')
  local status, stamp, fence, deadline, text = operations[name](lock, subject, arguments)
  if lock.brief then
    announce_brief_hold(lock)
  end
  if name ~= 'page' then
    close(lock)
  end

  local messages = lock.messages
  for i = 1, messages and #messages or 0, 2 do
    -- A user without channels must still be able to lock: its waiters poll.
    redis.pcall('PUBLISH', messages[i], messages[i + 1])
  end
  return format('%s %d %d %d %d %d %s ', status, now, stamp or 0, fence or 0, deadline or 0,
    lock.waiters, lock.more and '1' or '0') .. (text or '')
end

for i = 1, #KEYS do
  replies[i] = replies[i] or run(KEYS[i], ARGV[i])
end
return replies
