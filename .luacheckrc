-- The files share locals, so they are checked joined: see .ci/run.
std = 'lua51'
read_globals = { 'redis', 'KEYS', 'ARGV' }
