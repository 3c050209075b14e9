-- A tombstone makes Redis refuse a token, so that a late attempt of a request that got no answer takes nothing.
-- It only has to last until the not_after time of that attempt has passed.

local function add_tombstone(token)
  local trailer = get_trailer()
  if not stored_members('v' .. token)[1] then
    trailer.tombstones_end, trailer.changed = max(trailer.tombstones_end, now + TOMBSTONE_TTL), true
    replace(nil, 'v' .. token)
    replace(nil, format('w%016d%s', now + TOMBSTONE_TTL, token))
  end
end
