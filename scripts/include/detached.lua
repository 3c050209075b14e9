-- An entry counts its changes between being held and waiting for a Resume, so that a late
-- copy cannot undo a later one. At an odd count it waits, and a second note names the client,
-- because a Resume by the first release changes that and keeps the notes. The entry must be taken.
local function set_detachment(entry, changes, client)
  entry.request = string.gsub(entry.request, '&!detach%a+=[^&]*', '')
    .. (changes > 0 and format('&!detachment=%d', changes) or '')
    .. (changes % 2 == 1 and '&!detached=' .. client or '')
end
