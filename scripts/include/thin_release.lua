--include format

-- The fast path of a release without a tombstone or a minimum hold. It reports whether a key's value is the
-- token's thin lock, so that the release only has to delete the key. fence and now have 16 digits.
local function may_delete_thin_lock(value, token, fence, now)
  -- This compares text, which is faster than matching THIN_PATTERN.
  if type(value) ~= 'string' or sub(value, THIN_TOKEN_START, THIN_TOKEN_END) ~= token then
    return false
  end
  -- A key must stay until the clock has passed its last fence, or that fence could be given again.
  return sub(value, 1, #THIN_START) == THIN_START and fence < now and sub(value, THIN_STAMP_START, THIN_STAMP_END) < now
end
