-- Who is asking, which servers take their key, and their limits. A key is known only by its hash, the tag.
local common = require("common")
local fleet = require("fleet")

local keys = {}

local use = {} -- by name: the requests that are under way, and the times of those in the last minute

function keys.name_of(tag)
  return fleet.key_names[tag] or (fleet.open and "anonymous" or nil)
end

function keys.refuse()
  common.refuse(401, "Invalid API Key")
end

-- A server on the gateway's own loopback may have no key, and is then open to all the fleet's keys.
function keys.opens(request, server)
  if server.keys then
    return server.keys[request.tag] == true
  end
  return server.anonymous or fleet.key_names[request.tag] ~= nil
end

function keys.opens_model(request, model)
  for _, server in ipairs(model.servers) do
    if keys.opens(request, server) then
      return true
    end
  end
end

local function over_limit(message, seconds)
  common.refuse(429, message, {code = "rate_limit_exceeded", retry_after = math.max(math.ceil(seconds), 1)})
end

function keys.count(request)
  local limit, now = fleet.key_limits[request.name], common.now()
  if not limit then
    return
  end
  local used = use[request.name] or {open = 0, times = {}, first = 1, last = 0}
  use[request.name] = used
  while used.first <= used.last and math.abs(now - used.times[used.first]) >= 60 do
    used.times[used.first], used.first = nil, used.first + 1
  end
  if limit.concurrent and used.open >= limit.concurrent then
    over_limit(("This key has reached its limit of requests at a time, which is %d."):format(limit.concurrent), 1)
  elseif limit.per_minute and used.last - used.first + 1 >= limit.per_minute then
    local message = ("This key has reached its limit of requests in a minute, which is %d."):format(limit.per_minute)
    over_limit(message, used.times[used.first] + 60 - now)
  end
  used.open, used.last, request.counted = used.open + 1, used.last + 1, used
  used.times[used.last] = now
end

function keys.release(request)
  if request.counted then
    request.counted.open, request.counted = request.counted.open - 1, nil
  end
end

return keys
