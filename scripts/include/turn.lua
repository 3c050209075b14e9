--include format

-- Returns the length of an exclusive entry's turn, or 0. Readers share a fence, so theirs does not matter.
local function turn_length(entry)
  if entry.mode ~= EXCLUSIVE then
    return 0
  end
  return tonumber(match(entry.params, '&!turn=(%d+)') or '0')
end
