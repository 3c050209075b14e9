-- The files share locals, so they are checked joined: see .ci/static.
std = 'lua51'
read_globals = { 'redis', 'KEYS', 'ARGV' }
ignore = {
  -- Not every script uses all that it includes.
  '211/get_entry', '211/live_entry', '211/take_entry', '211/replace', '211/settle', '211/max', '211/SESSION_TTL',
  '211/HEARTBEAT', '211/TOKEN_STARTS', '211/PLACE_ENDS',
  -- A script reads its arguments before it includes the engine, which has the same names for the same things.
  '421', '431',
}
