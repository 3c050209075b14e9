-- A candidate in an election gets its notes only when it takes office, so nobody can mistake it for the leader
-- before that. Returns the params with the notes of this call, and whether those are new.
local function set_office(params)
  local office = ARGV[12]
  -- A late attempt must not bring back a leader that has resigned.
  if not office or string.find(params, office, 1, true) or string.find(params, '&!office=0', 1, true) then
    return params, false
  end
  return string.gsub(params, '&!leader=[^&]*&!office=1', '') .. office, true
end

-- Call this once the notes have been written.
local function announce_office(is_news)
  if is_news then
    announce(ARGV[13], ARGV[14])
  end
end
