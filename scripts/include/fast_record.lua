-- The fast path of a Once that is on record, with nobody waiting. It uses the arguments of acquire.
if call('TYPE', key).ok == 'zset' then
  local members = call('ZRANGE', key, '0', '2')
  -- Only a lone holder is followed by its own pointer. The engine handles a second token of one Majority.
  local holder = members[3] and sub(members[3], 1, 1) == 't' and members[2]
  if holder and sub(holder, TOKEN_END + 2, TOKEN_END + 2) == RELEASED and sub(holder, 2, TIME_END) > now_text
    and string.find(holder, DONE_NOTE, TOKEN_END, true) and not string.find(members[3], token_prefix, 1, true) then
    local result = call('ZRANGEBYLEX', key, '[x', '(x:')[1]
    if result and max_text > 0 and #result - TIME_END > max_text then
      return format(REPLY_FORMAT, 'large', flags, now, #result - TIME_END, 0, 0)
    elseif result then
      return 'record ' .. flags .. ' ' .. now_text .. ' 0 0 0 ' .. sub(result, TIME_END + 1)
    end
  end
end
