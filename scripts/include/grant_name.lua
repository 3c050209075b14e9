--include format

-- Names the tombstone of a broken grant. The token would not do: if no caller has had the grant yet, it asks for the lock again.
local function grant_name(entry)
  return format('!%016d', entry.stamp)
end
