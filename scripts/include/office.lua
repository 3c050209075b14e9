-- A candidate in an election gets its notes only when it takes office, so nobody can mistake it for the leader
-- before that. Returns the params with the notes of this call, and a function to call once they are written.
local function set_office(params)
  local office, channel = ARGV[7], ARGV[8]
  -- A late attempt must not bring back a leader that has resigned.
  if not office or string.find(params, office, 1, true) or string.find(params, '&!office=0', 1, true) then
    return params, function() end
  end
  return string.gsub(params, '&!leader=[^&]*&!office=1', '') .. office, function()
    redis.pcall('PUBLISH', channel, '')
  end
end
