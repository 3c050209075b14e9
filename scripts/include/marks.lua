-- A mark shuts a token out, so that a late copy of a request that got no answer takes nothing.
-- It need only outlast the time after which that copy is void anyway.

local MARK_TTL = 10000000

local function mark(token)
  local trailer = get_trailer()
  if not stored('v' .. token)[1] then
    trailer.marked, trailer.changed = max(trailer.marked, now + MARK_TTL), true
    replace(nil, 'v' .. token)
    replace(nil, format('w%016d%s', now + MARK_TTL, token))
  end
end
