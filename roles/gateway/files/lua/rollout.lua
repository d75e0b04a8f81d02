-- Which models count while a rollout is under way. A pending model may never get a server, or may replace another.
local fleet = require("fleet")
local health = require("health")

local rollout = {}

function rollout.is_served(model)
  for _, server in ipairs(model.servers) do
    if health.is_up(server) then
      return true
    end
  end
  return false
end

-- The models that the fleet has now.
function rollout.present_models()
  local present = {}
  for _, model in ipairs(fleet.models) do
    if not model.pending or rollout.is_served(model) then
      table.insert(present, model)
    end
  end
  return present
end

-- Those of `models` that a request without a name may mean. A pending one takes over when the only other is gone.
function rollout.meant_of(models)
  local established, started = {}, {}
  for _, model in ipairs(models) do
    if not model.pending then
      table.insert(established, model)
    elseif rollout.is_served(model) then
      table.insert(started, model)
    end
  end
  if #established == 0 then
    return started[1] and started or models
  elseif #established == 1 and started[1] and not rollout.is_served(established[1]) then
    return started
  end
  return established
end

-- Nil if the fleet has several.
function rollout.only_model()
  local meant = rollout.meant_of(fleet.models)
  return #meant == 1 and meant[1] or nil
end

-- What each model may take of something that all share.
function rollout.share_of(total)
  return total / math.max(#rollout.present_models(), 1)
end

return rollout
