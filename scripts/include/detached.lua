--include format

-- An entry counts its changes between being held and waiting for a Resume, so that a late attempt
-- cannot undo a later change. At an odd count it waits. This returns the params with a new count.
local function with_detachment(params, changes)
  -- The pattern also removes the note "detached", which a stored hold may still have.
  local others = string.gsub(params, '&!detach%a+=[^&]*', '')
  if changes == 0 then
    return others
  end
  return others .. format('&!detachment=%d', changes)
end
