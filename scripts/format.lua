-- The files of this folder are joined into one script, in the order that
-- scripts.go gives. One call runs one or more operations: ARGV[i], a line of
-- words, acts on the lock at KEYS[i]. The script returns one reply for each.
--
-- A lock is a sorted set whose scores are all 0, which makes it an ordered map.
-- Times are microseconds of the server's clock. The members, in their order:
--
--   #interlock 1 <last> <exclusive> <holders> <permits> <waiters> <alive> <upgrader>
--   d<deadline><token>   the holders, by when they expire
--   q<ticket><token>     the waiters, in order of service
--   s<client> <deadline> <first> <waiters>
--   t<token> <state> <stamp> <fence> <deadline> <sequence> <mode> <request>
--
-- with <request> = <permits> <capacity> <ttl> <prefix> <client> <owner> <metadata>.
-- docs/format.md explains each field.
--
-- A reply is: <status> <now> <stamp> <fence> <deadline> <waiters> <more> <text>
-- and may stop after any word. A message is <token> followed by a reply.
--
-- Numbers become text through '%d' alone: tostring and .. round them.

local VERSION = '#interlock 1 '
local EXCLUSIVE, READ, PERMITS = 'x', 'r', 'p'
local WAITING, HOLDING, RELEASED = 'w', 'h', 'r'

local call, format, match, sub, tonumber = redis.call, string.format, string.match, string.sub, tonumber

local clock = call('TIME')
local now = tonumber(clock[1]) * 1000000 + tonumber(clock[2])

local replies = {}

-- Rounds up, and adds one because Redis counts from the start of this millisecond.
local function expire_at(key, deadline)
  call('PEXPIRE', key, format('%d', (deadline - now) / 1000 + 2))
end
