-- Reports whether an attempt has arrived after its time, or after its sender left a tombstone.
local function is_late(token, not_after)
  return now >= not_after or get_trailer().tombstones_end > now and stored_members('v' .. token)[1]
end
