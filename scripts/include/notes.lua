--include format

-- Returns the number in a note of the params, or 0 if there is no such note.
local function number_note(params, name)
  return tonumber(match(params, '&!' .. name .. '=(%d+)') or '0')
end
