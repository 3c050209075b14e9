-- An entry counts the changes between being held and waiting for a Resume, so that
-- a late copy cannot undo a later change. At an odd count, it waits.
local function detachment_of(entry)
  return tonumber(match(entry.request, '&!detachment=(%d+)') or '0')
end

-- The entry must be taken. The note names the client, because a Resume
-- by the first release changes that and keeps the note.
local function set_detachment(entry, changes, client)
  entry.request = string.gsub(entry.request, '&!detach%a+=[^&]*', '')
    .. (changes > 0 and format('&!detachment=%d', changes) or '')
    .. (changes % 2 == 1 and '&!detached=' .. client or '')
end
