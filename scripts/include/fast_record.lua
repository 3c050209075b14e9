--include format

-- The fast path of acquire for a Once that has a live result, with
-- nobody waiting. Returns the reply, or nil if the general path must run.
local function fast_record(key, now, now_text, token, max_text)
  if call('TYPE', key).ok ~= 'zset' then
    return nil
  end
  -- Pointers sort after all entries. So if the third member is one, the second is the only entry.
  local members = call('ZRANGE', key, '0', '2')
  local holder = members[2]
  local pointer = members[3]
  if not pointer or sub(pointer, 1, 1) ~= 't' then
    return nil
  end
  local state = sub(holder, TOKEN_END + 2, TOKEN_END + 2)
  local deadline = sub(holder, 2, TIME_END)
  if state ~= RELEASED or deadline <= now_text or not string.find(holder, DONE_NOTE, TOKEN_END, true) then
    return nil
  end
  -- The engine handles a second token of one Majority.
  if string.find(pointer, sub(token, 1, TOKEN_PREFIX_LENGTH), 1, true) then
    return nil
  end

  local result = call('ZRANGEBYLEX', key, '[x', '(x:')[1]
  if not result then
    return nil
  elseif max_text > 0 and #result - TIME_END > max_text then
    return format(REPLY_FORMAT, 'large', NO_FLAGS, now, #result - TIME_END, 0, 0)
  end
  return 'record - ' .. now_text .. ' 0 0 0 ' .. sub(result, TIME_END + 1)
end
