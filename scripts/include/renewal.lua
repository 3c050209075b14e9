-- Returns the deadline that a renewal gives to a hold. start is the time of the grant, and ttl the time
-- that the hold gets from then. renew.lua explains extension and max_hold.
local function renewed_deadline(now, deadline, start, ttl, extension, max_hold)
  -- A stamp may stand in for the start, and that is ahead of the clock after the clock has stepped back.
  local from = math.min(start, now)
  local wanted = math.max(from + ttl, now + extension)
  if max_hold > 0 then
    wanted = math.min(wanted, from + max_hold)
  end
  return math.max(deadline, wanted)
end
