-- The files are checked as Redis gets them, by TestLuacheck in scripts/scripts_test.go.
std = 'lua51'
read_globals = { 'redis', 'KEYS', 'ARGV' }
-- Lines grow when their constants are filled in, and the guard is a single line.
max_line_length = false
ignore = {
  -- Not every script uses all that it includes.
  '211/call', '211/format', '211/match', '211/sub', '211/tonumber', '211/min', '211/max',
  '211/get_entry', '211/live_entry', '211/unlink_entry', '211/replace', '211/advance', '211/remove_with_record',
  '211/has_room', '211/set_expiry', '211/publish', '211/header_member', '211/session_member',
  '211/is_broken', '211/write_holders', '211/grant_message',
  -- Nor all that its frame gives it.
  '211/in_grace', '211/keeps_key', '211/evicts', '212/in_grace', '212/keeps_key', '212/evicts',
  -- A script reads its arguments before it includes functions, which have the same names for the same things.
  '431', '432',
  -- A script ends with spaces: see Pad in scripts/scripts.go.
  '611', '612',
}

-- An include gets all that it uses as arguments, and its functions are there for others to call.
files['scripts/include'] = { not_globals = { 'KEYS', 'ARGV' }, ignore = { '211' } }
-- The client puts the caller's script in the place of GO.CallersScript().
files['scripts/guard.lua'] = { read_globals = { 'GO' } }
