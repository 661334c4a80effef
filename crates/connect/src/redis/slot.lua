-- Every operation on one key, which has a lock (the string OWNER:VARIANT) and data (a hash).
--
-- The hash has each record under its variant, and its deadline in Unix milliseconds under until:VARIANT. The
-- settling period is an empty record named settle. The hash expires with its last deadline.
--
-- `part` says which of the two are in KEYS. The reply is the lock's answer, as an integer if there is no more to
-- say. Otherwise it is the text "ANSWER OTHER TTL SETTLING LEFT_OUT RECORD". OTHER is 1 if the lock is for another
-- variant, a TTL of 0 means that there is no record, and LEFT_OUT is the length of one above `longest`.
local operation, part, variant, owner, span, longest, record, ttl = unpack(ARGV)
local lock = part ~= 'data' and KEYS[1]
local data = part ~= 'lock' and KEYS[#KEYS]

local now
local function left(deadline)
  if not deadline then return 0 end
  return math.max(deadline - now, 0)
end

local function read_clock()
  local clock = redis.call('TIME')
  now = clock[1] * 1000 + math.floor(clock[2] / 1000)
end

-- Most calls end here, so this comes before the rest is defined.
if operation == 'fetch' or operation == 'lock' then
  local answer = lock and redis.call('PTTL', lock) or -1
  if lock and operation == 'lock' and answer < 0 then
    -- The removal lets a full server take the lock, as `put` explains.
    redis.call('DEL', lock)
    redis.call('SET', lock, owner .. ':' .. variant, 'NX', 'PX', span)
  end
  -- A lock that names no variant may be for this one.
  local its_variant = answer >= 0 and string.match(redis.call('GET', lock), ':(.*)')
  local other = its_variant and its_variant ~= variant and 1 or 0
  local found = data and redis.call('HMGET', data, variant, 'until:' .. variant, 'until:settle') or {}
  if not (found[1] or found[3] or other == 1) then return answer end
  read_clock()
  local life = found[1] and left(found[2]) or 0
  local bytes = life > 0 and found[1] or ''
  local left_out = #bytes > (tonumber(longest) or #bytes) and #bytes or 0
  return string.format('%d %d %d %d %d ', answer, other, life, left(found[3]), left_out)
    .. (left_out == 0 and bytes or '')
end
read_clock()

-- No value is this short. Generations are, which are few and without which nothing can be shared.
local BOOKKEEPING_BYTES = 32
local CLAIM_MS = 5000

local function whole(number)
  return string.format('%d', number)
end

-- Redis refuses a script for lack of memory only at its first write. So a value is written first, and a full
-- server goes without it. All else comes after a removal, which needs no memory, and still works.
local function put(name, bytes, life)
  if #bytes <= BOOKKEEPING_BYTES then redis.call('HDEL', data, name) end
  local reply = redis.pcall('HSET', data, name, bytes, 'until:' .. name, whole(now + life))
  if type(reply) == 'table' then
    if not string.find(reply.err, 'OOM') then error(reply) end
    redis.call('HDEL', data, name)
    redis.call('HSET', data, 'until:' .. name, 0)
  end
end

-- Drops what has expired and the records that `is_unwanted` names, and has the hash expire with the rest.
-- It comes last, and nothing else empties the hash: in a migrating slot, a key that is gone cannot be touched.
local function sweep(is_unwanted)
  local longest, dropped = 0, {}
  for _, field in ipairs(redis.call('HKEYS', data)) do
    local name = string.match(field, '^until:(.*)')
    if name then
      local life = left(redis.call('HGET', data, field))
      if life == 0 or is_unwanted and name ~= 'settle' and is_unwanted(name) then
        table.insert(dropped, name)
      else
        longest = math.max(longest, life)
      end
    end
  end
  if longest == 0 then return redis.call('DEL', data) end
  for _, name in ipairs(dropped) do redis.call('HDEL', data, name, 'until:' .. name) end
  redis.call('PEXPIRE', data, whole(longest))
end

local function store()
  put(variant, record, ttl)
  sweep(function(name) return name == 'claim' end)
end

local answer = -1
if operation == 'invalidate' then
  if data then
    if record then put(variant, record, ttl) end
    if tonumber(span) > left(redis.call('HGET', data, 'until:settle')) then put('settle', '', span) end
    sweep(function(name) return not record or name ~= variant end)
  end
  if lock then redis.call('DEL', lock) end
elseif operation == 'claim' then
  if record then
    put('claim', owner, CLAIM_MS)
    sweep()
  end
elseif operation == 'commit' then
  if record and redis.call('HGET', data, 'claim') == owner then store() end
elseif string.sub(redis.call('GET', lock) or '', 1, #owner) == owner then
  answer = 1
  if operation == 'extend' then
    redis.call('PEXPIRE', lock, span)
  elseif operation == 'release' then
    if data and record then store() end
    redis.call('DEL', lock)
  end
end
return answer
