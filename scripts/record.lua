-- Turns the hold of a Once into its record: a released hold that stays, with a result.
--
--   token
--   stamp    of the grant
--   keep     for how many microseconds
--   mark     1 to shut the token out
--   result
--
-- Replies done, gone, foreign or wrong. A repeat replies done, and writes again for the
-- sake of WAIT. Cost: O(log n), and a message for each of the first waiters.

--include clock
--include admission
--include marks
--include record

-- A client has one waiter for all its callers. Those further back learn by their heartbeats.
local TOLD = '512'

local token, stamp, keep, marked, result = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5], ARGV[6]

local entry = live_entry(token)
local found = entry and entry.stamp == stamp and (entry.state == HOLDING or is_record(entry))
if found then
  take_entry(entry)
  if entry.state == HOLDING then
    entry.state, entry.deadline, entry.request = 'r', now + keep, entry.request .. '&!done='
    replace(lock.header and call('ZRANGEBYLEX', key, '[x0', '(x:')[1], format('x%016d', now) .. result)
  end
  put_holder(entry, entry.deadline)
  for _, member in ipairs(lock.waiters > 0 and range('[q', '(r', TOLD) or {}) do
    notify(entry_at(member), 'record')
  end
end
if marked == '1' then
  mark(token)
end
settle()
return finish(found and 'done' or 'gone')
