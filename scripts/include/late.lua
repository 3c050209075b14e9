--include store

-- Reports whether an attempt has arrived after its time, or after its sender left a tombstone.
local function is_late(lock, token, not_after)
  if lock.now >= not_after then
    return true
  end
  return get_trailer(lock).tombstones_end > lock.now and stored_members(lock, 'v' .. token)[1]
end
