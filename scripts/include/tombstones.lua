-- A tombstone makes Redis refuse a token, so that a late attempt of a request that got no answer takes nothing.
-- It only has to last until the not_after time of that attempt has passed.
--include store

local function add_tombstone(lock, token)
  local trailer = get_trailer(lock)
  if not stored_members(lock, 'v' .. token)[1] then
    trailer.tombstones_end = max(trailer.tombstones_end, lock.now + TOMBSTONE_TTL)
    trailer.changed = true
    replace(lock, nil, 'v' .. token)
    replace(lock, nil, format('w%016d%s', lock.now + TOMBSTONE_TTL, token))
  end
end
