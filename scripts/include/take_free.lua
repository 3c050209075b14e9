-- Grants a free lock to an exclusive request. It stands in for a thin lock where there may be none.
local function take_free()
  if standalone or sub(request, 1, 2) ~= 'x ' or call('TYPE', key).ok ~= 'none' then
    return
  end
  local deadline = format('%016d', now + tonumber(ttl) * 1000)
  call('ZADD', key,
    '0', '#interlock 1 ' .. NOW .. ' 1 1 0 0 ',
    '0', 'd' .. deadline .. token .. ' h ' .. NOW .. ' ' .. NOW .. ' 0 ' .. request,
    '0', 't' .. token .. ' d' .. deadline)
  call('PEXPIRE', key, ttl)
  return 'held - ' .. NOW .. ' ' .. NOW .. ' ' .. NOW .. ' ' .. deadline
end
