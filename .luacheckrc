-- The files share locals, so they are checked joined: see .ci/static.
std = 'lua51'
read_globals = { 'redis', 'KEYS', 'ARGV' }
ignore = {
  -- Not every script uses all that it includes.
  '211/get_entry', '211/live_entry', '211/unlink_entry', '211/replace', '211/advance', '211/max', '211/SESSION_TTL',
  '211/FORGOTTEN', '211/remove_with_record', '211/min', '211/PERMITS', '211/READ', '211/RELEASED', '211/HEARTBEAT_INTERVAL', '211/TOKEN_START', '211/TOKEN_END',
  -- A script reads its arguments before it includes the engine, which has the same names for the same things.
  '421', '431',
}
