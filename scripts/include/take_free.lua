-- Grants a free lock to an exclusive request, as a set. It is the fast path where thin locks cannot be used.
local function take_free()
  if standalone or sub(params, 1, 2) ~= 'x ' or call('TYPE', key).ok ~= 'none' then
    return
  end
  local deadline = format('%016d', now + tonumber(ttl) * 1000)
  call('ZADD', key,
    '0', '#interlock 1 ' .. NOW .. ' 1 1 0 0 ',
    '0', 'd' .. deadline .. token .. ' h ' .. NOW .. ' ' .. NOW .. ' 0 ' .. params,
    '0', 't' .. token .. ' d' .. deadline)
  call('PEXPIRE', key, ttl)
  return 'held - ' .. NOW .. ' ' .. NOW .. ' ' .. NOW .. ' ' .. deadline
end
