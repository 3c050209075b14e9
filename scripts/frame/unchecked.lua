-- The frame of a script that does not look at the server's epoch. docs/design.md says when that is safe.
-- scripts.go puts the script in the place of GO.Script(), and says whether it keeps keys.

-- A call without arguments only loads the script.
if not ARGV[1] then
  return 'done'
end

local in_grace = false
local evicts = false
local keeps_key = GO.KeepsKey

GO.Script()
