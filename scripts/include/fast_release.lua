--include fast

-- Counts a token's hold out of a simple lock, and returns its member and its pointer.
-- It returns nothing, and leaves the lock as it is, if the engine must run.
local function take_holder(lock, token, fence)
  -- A key must stay until the clock has passed its last fence, or that fence could be given again.
  if fence >= lock.now then
    return nil
  end
  local member = lock.by_prefix and lock.by_prefix[sub(token, 1, TOKEN_PREFIX_LENGTH)] or lock.first_holder_member
  local pointer
  if not member or sub(member, TOKEN_START, TOKEN_END) ~= token then
    pointer = find_member(lock.key, 't' .. token)
    member = pointer and find_member(lock.key, sub(pointer, -TIME_END) .. token)
  end
  local permits = match(member or '', HOLDER_PERMITS_PATTERN, TOKEN_END + 1)
  if not permits then
    return nil
  end
  if fence > lock.last then
    lock.last = fence
  end
  lock.exclusive = false
  lock.first_holder_member = false
  lock.holders = lock.holders - 1
  lock.permits = lock.permits - permits
  return member, pointer or pointer_to(member)
end

-- The fast path of a release without a tombstone or a minimum hold, on a simple lock without waiters.
-- It returns the reply, and the caller must then call write_holders. If the engine must run, it returns nil.
local function fast_release(lock, token, fence)
  local member, pointer = take_holder(lock, token, fence)
  if not member then
    return nil
  end
  local removed = lock.removed
  if removed then
    removed[#removed + 1] = member
    removed[#removed + 1] = pointer
  else
    lock.added = {}
    lock.removed = { member, pointer }
  end
  return 'done'
end
