-- The record of a Once is a released hold with a note, and a member with the text. A run that succeeds and
-- one that fails each have their own note and member. The member stays after the hold has expired, for
-- waiters that learn of it late.
--include admission

local RESULT = { note = DONE_NOTE, letter = 'x', status = 'record' }
local FAILURE = { note = '&!failed=', letter = 'y', status = 'failed' }
local FORGOTTEN = '&!forgotten='

local function has_note(entry, note)
  return string.find(entry.params, note, 1, true)
end

-- Returns RESULT or FAILURE if the entry is a record.
local function record_kind(entry)
  if entry.state ~= RELEASED then
    return nil
  elseif has_note(entry, RESULT.note) then
    return RESULT
  end
  return has_note(entry, FAILURE.note) and FAILURE
end

-- Returns the member of a kind of record, if that was made at the time since or later.
local function record_member(lock, kind, since)
  return range(lock, format('[%s%016d', kind.letter, since), '(' .. kind.letter .. ':', '1')[1]
end

local function remove_with_record(lock, entry)
  local kind = record_kind(entry)
  if kind then
    replace(lock, record_member(lock, kind, 0))
  end
  remove(lock, entry)
end
