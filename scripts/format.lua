-- The files of this folder are joined into one script, in the order that
-- scripts.go gives. One call runs one or more operations: ARGV[i], a line of
-- words, acts on the lock at KEYS[i]. The script returns one reply for each.
--
-- A lock is a sorted set whose scores are all 0, which makes it an ordered map.
-- Times are microseconds of the server's clock, in 16 digits, so they compare as text.
-- The members, in their order:
--
--   #interlock 1 <last> <exclusive> <holders> <permits> <waiters> <upgrader>
--   d<deadline><token> <state> <stamp> <fence> <sequence> <mode> <request>   a holder
--   q<ticket><token> w 0 0 0 <mode> <request>                                a waiter
--   s<client> <deadline> <first> <waiters>                                   a session
--   t<token> <place>      where the token's entry is: d<deadline> or q<ticket>
--
-- with <request> = <permits> <capacity> <ttl in ms> <prefix> <client> <owner> <metadata>.
-- docs/format.md explains each field.
--
-- A reply is: <status> <now> <stamp> <fence> <deadline> <waiters> <more> <text>
-- and may stop after any word. A message is <token> followed by a reply.
--
-- Numbers become text through '%d' alone: tostring and .. round them.

local EXCLUSIVE, READ, PERMITS = 'x', 'r', 'p'
local WAITING, HOLDING, RELEASED = 'w', 'h', 'r'
local SESSION_TTL, SESSION_MS, HEARTBEAT = 3000000, '3000', 1000000

local call, format, match, sub, tonumber = redis.call, string.format, string.match, string.sub, tonumber

local clock = call('TIME')
local now = clock[1] * 1000000 + tonumber(clock[2])
local NOW = format('%016d', now)

local replies = {}
