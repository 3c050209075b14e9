--include notes

-- Returns the params with a higher value in a note that counts. A lower one is from a late attempt, and changes nothing.
local function with_counter(params, name, value)
  if value <= number_note(params, name) then
    return params
  end
  return string.gsub(params, '&!' .. name .. '=%d+', '') .. format('&!%s=%d', name, value)
end
