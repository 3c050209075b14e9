-- Reports whether this server and user can have thin locks.
--
-- To turn a string into a set, a script must delete the key first. A cluster node that is migrating
-- the key's slot refuses every command after that. So cluster nodes get no thin locks. ASKING is
-- a command of cluster nodes, so any other server shows what it is by the way in which it refuses that.
local function allows_thin_locks(key)
  local refusal = redis.pcall('ASKING').err or ''
  local standalone = string.find(refusal, 'cluster support disabled') or string.find(refusal, 'Unknown .*command')
  if not standalone then
    return false
  end
  -- Without GET, a thin lock could be taken but neither renewed nor released.
  local value = redis.pcall('GET', key)
  return type(value) ~= 'table' or string.find(value.err, 'WRONGTYPE')
end
