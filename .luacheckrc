-- The files share locals, so they are checked joined: see .ci/static.
std = 'lua51'
read_globals = { 'redis', 'KEYS', 'ARGV', 'GO' }
ignore = {
  -- Not every script uses all that it includes.
  '211/[A-Z_]+', '211/get_entry', '211/live_entry', '211/unlink_entry', '211/replace', '211/advance',
  '211/remove_with_record', '211/has_room', '211/set_expiry', '211/publish', '211/header_member', '211/find_member',
  '211/match', '211/sub', '211/format', '211/call', '211/key', '211/tonumber', '211/live_waiter', '211/min',
  '211/max', '211/thin_value', '211/session_member', '211/grant_message', '211/flags', '211/now_text',
  -- A script reads its arguments before it includes the engine, which has the same names for the same things.
  '421', '431',
}
