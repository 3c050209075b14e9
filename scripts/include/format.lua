-- How a lock is stored, and the constants of all scripts. docs/format.md explains each field.
--
-- A lock is a sorted set whose scores are all 0, which makes it an ordered map.
-- Times have 16 digits, so they compare as text. The members, in their order:
--
--   #interlock 1 <last> <exclusive> <holders> <permits> <waiters> <upgrader>   the header
--   d<deadline><token> <state> <stamp> <fence> <sequence> <params>             a holder
--   q<ticket><token> w 0 0 0 <params>                                          a waiter
--   s<client> <deadline> 0 <waiters>                                           a session
--   t<token> d<deadline>, or t<token> q<ticket>                                a pointer to an entry
--   u <tombstones end> <capacity> <capacity ends> <overtaken> <overtaken at>   the trailer, if needed
--   v<token> and w<deadline><token>                                            a tombstone
--   x<time><result>                                                            the result of a Once
--   y<time><text>                                                              the failure of a Once
--
-- A stamp is a number that follows the clock, but always rises. Tickets and fences are stamps, and <last> is the latest.
-- <params> are <mode> <permits> <capacity> <ttl> <prefix> <client> <owner> <metadata>. A thin
-- lock, with one exclusive holder and nothing else, is a string instead:
--
--   #interlock 2 <token> <stamp> <deadline> <params>
--
-- Always use '%d' to turn a number into text: tostring and .. round it to 14 digits.
-- Give it only whole numbers, because Lua 5.4 raises an error on a fraction.

-- Lua reaches a local faster than a global.
local call = redis.call
local format = string.format
local match = string.match
local sub = string.sub
local tonumber = tonumber

local DIGITS = '%016d'
local HEADER_START = '#interlock 1 '
local HEADER_FORMAT = '#interlock 1 %016d %s %d %d %d %s'
local HEADER_PATTERN = '^#interlock 1 (%d+) (%d) (%d+) (%d+) (%d+) (%S*)$'
-- The position of <exclusive> in the header.
local EXCLUSIVE_POSITION = 31
-- An entry's member begins with a letter, a time and a token. These are their positions.
local TIME_END = 17
local TOKEN_START = 18
local TOKEN_END = 39
local WAITER_PARAMS_START = 49
-- This follows the token of a waiter that asks for exclusive access.
local EXCLUSIVE_WAITER = ' w 0 0 0 x'
-- This matches what follows the token. Its last capture is the position of the params.
local ENTRY_PATTERN = '^ (.) (%d+) (%d+) (%d+) ()'
-- This matches what follows the token of a hold that has not been released.
local HOLDER_PERMITS_PATTERN = '^ h %d+ %d+ %d+ . (%d+) '
local PARAMS_PATTERN = '^(.) (%d+) (%d+) (%d+) (%d+) (%S+) (%S*) '
local SESSION_PATTERN = '^%S+ (%d+) %d+ (%d+)'
local TRAILER_FORMAT = 'u %d %d %d %d %d'
local TRAILER_PATTERN = '^u (%d+) (%d+) (%d+) (%d+) (%d+)'
-- A thin lock is THIN_START, the token, THIN_TIMES_FORMAT and the params.
local THIN_START = '#interlock 2 '
local THIN_TIMES_FORMAT = ' %016d %016d '
-- The positions of the token and the stamp in a thin lock.
local THIN_TOKEN_START = 14
local THIN_TOKEN_END = 35
local THIN_STAMP_START = 37
local THIN_STAMP_END = 52
local THIN_PATTERN = '^#interlock 2 (%S+) (%d+) (%d+) (x .*)'

local EXCLUSIVE = 'x'
local READ = 'r'
local PERMITS = 'p'
local WAITING = 'w'
local HOLDING = 'h'
local RELEASED = 'r'
-- A user's metadata cannot look like a note, because its encoding has no "!".
local DONE_NOTE = '&!done='

-- A reply is <status> <flags> <now> <a> <b> <c> <text>. Each script says what it puts there.
local REPLY_FORMAT = '%s %s %d %d %d %d '
local NO_FLAGS = '-'

-- These times are in microseconds. scripts.go explains the values that begin with GO, and fills them in.
local SESSION_TTL = GO.SessionTTL
local HEARTBEAT_INTERVAL = GO.HeartbeatInterval
local TOMBSTONE_TTL = GO.TombstoneTTL
local TOKEN_PREFIX_LENGTH = GO.TokenPrefixLength
local DEFAULT_LIMIT = GO.DefaultLimit
-- This is SESSION_TTL in milliseconds, and as text, which a command need not convert.
local SESSION_MILLISECONDS = GO.SessionMilliseconds
