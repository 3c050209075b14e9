-- An entry counts its changes between being held and waiting for a Resume, so that a late attempt cannot
-- undo a later change. At an odd count it waits, and a second note then names the client. That is needed because
-- a Resume by the format 1 release changes the client but keeps the notes.
-- Call this between unlink_entry and put_entry.
local function set_detachment(entry, changes, client)
  entry.params = string.gsub(entry.params, '&!detach%a+=[^&]*', '')
    .. (changes > 0 and format('&!detachment=%d', changes) or '')
    .. (changes % 2 == 1 and '&!detached=' .. client or '')
end
