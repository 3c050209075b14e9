-- A candidate in an election gets its notes only when it takes office, so nobody can mistake it for the
-- leader before that. Returns the params with office_notes, which may be nil, and whether those are new.
local function with_office(params, office_notes)
  if not office_notes or string.find(params, office_notes, 1, true) then
    return params, false
  end
  -- A late attempt must not bring back a leader that has resigned.
  if string.find(params, '&!office=0', 1, true) then
    return params, false
  end
  return string.gsub(params, '&!leader=[^&]*&!office=1', '') .. office_notes, true
end
