-- Reports whether an entry is the record of a Once. Users' text has no bare "!".
local function is_record(entry)
  return entry.state == 'r' and string.find(entry.request, '&!done=', 1, true)
end
