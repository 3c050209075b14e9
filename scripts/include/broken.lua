-- A hold that is broken may have to keep others out for a while. It then stays as a released hold with a note.
--include notes

local BROKEN_NOTE = '&!broken='

-- Returns the length of an exclusive entry's turn, or 0. Readers share a fence, so theirs does not matter.
local function turn_length(entry)
  if entry.mode ~= EXCLUSIVE then
    return 0
  end
  return number_note(entry.params, 'turn')
end

-- An earlier release writes no note when it breaks a turn. But a turn has no other way to stay as a released hold.
local function is_broken(entry)
  return entry.state == RELEASED and (string.find(entry.params, BROKEN_NOTE, 1, true) or turn_length(entry) > 0)
end
