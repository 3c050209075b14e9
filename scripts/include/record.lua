-- Reports whether an entry is the record of a Once. Users' text has no bare "!".
local function is_record(entry)
  return entry.state == RELEASED and string.find(entry.params, '&!done=', 1, true)
end
