-- Reports whether a request comes after its time, or after its sender took it back.
local function is_late(token, void)
  return now >= tonumber(void) or get_trailer().marked > now and stored('v' .. token)[1]
end
