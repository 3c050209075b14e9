-- The record of a Once is a released hold with a note, and a member with the text. A run that succeeds and
-- one that fails each have their own note and member. The member stays after the hold has expired, for
-- waiters that learn of it late.
local RESULT = { note = DONE_NOTE, letter = 'x', status = 'record' }
local FAILURE = { note = '&!failed=', letter = 'y', status = 'failed' }
local FORGOTTEN = '&!forgotten='

local function has_note(entry, note)
  return string.find(entry.params, note, 1, true)
end

-- Returns RESULT or FAILURE if the entry is a record.
local function record_kind(entry)
  return entry.state == RELEASED
    and (has_note(entry, RESULT.note) and RESULT or has_note(entry, FAILURE.note) and FAILURE)
end

-- Returns the member of a kind of record, if that was made at the time since or later.
local function record_member(kind, since)
  return range(format('[%s%016d', kind.letter, since), '(' .. kind.letter .. ':', '1')[1]
end

local function remove_with_record(entry)
  local kind = record_kind(entry)
  if kind then
    replace(record_member(kind, 0))
  end
  remove(entry)
end
