-- Hold granted claims for another term. Safe to repeat, and never makes a claim.
-- ARGV is (field, id, term) for each. Replies with each one's token, or 0 if it is not granted.
-- include queue
even_when_full()

local function renew(name, claim_id, term, text)
  local at = not resources[name] and held_alone(text, claim_id)
  local deadline = at and tonumber(sub(text, 1, DIGITS))
  if at and deadline > now then
    writes[name] = format(WHOLE, math.max(deadline, now + term)) .. sub(text, DIGITS + 1)
    return tonumber(sub(text, at + 1, at + DIGITS))
  end

  local r = open(name, writes[name] or text)
  local claim = find_live(r, claim_id)
  if claim and (claim.state == HELD or claim.state == OFFERED) then
    local offered = claim.state == OFFERED
    local token = hold(r, claim, term)
    -- Those granted in one piece of a long queue bring on the next piece.
    if offered and (r.kind ~= 'L' or claim.weight == '1') then settle(r) end
    return token
  end
  local taken = r.kind == 'C' and call('HGET', key, 'r' .. claim_id)
  if not taken or result_of(taken) == 'ended' then return 0 end
  remember(claim_id, result_of(taken))
  return 1
end

local replies = {}
for i = 1, #ARGV, 3 do
  local text = ARGV[i] == field and record or call('HGET', key, ARGV[i])
  replies[#replies + 1] = renew(ARGV[i], ARGV[i + 1], ARGV[i + 2], text)
end
return save(replies)
