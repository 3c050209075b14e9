-- Notes in an entry, which must be taken, whether it waits for a Resume. The note
-- names the client, because a Resume by the first release changes that and keeps the note.
local function set_detached(entry, client)
  entry.request = string.gsub(entry.request, '&!detached=[^&]*', '') .. (client and '&!detached=' .. client or '')
end
