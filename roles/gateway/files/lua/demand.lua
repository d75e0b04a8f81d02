-- Servers that load their models on demand. Such a server is one of the fleet's for each of its models.
local ask = require("ask")
local common = require("common")
local health = require("health")
local keys = require("keys")
local rollout = require("rollout")

local demand = {}

local FRESH_SECONDS = 1

local function downs_of(server)
  return health.stats(server).chkdown or 0
end

-- During a move to llama_models, one route stands for the plain server and for the router that is to replace it.
-- So the server is asked which it is: once, and again after it has been down, as it is at each restart.
local function ask_whether_plain(server, request)
  local downs = downs_of(server)
  if server.asked_at_downs ~= downs and health.is_up(server) and keys.opens(request, server) then
    local status, text = ask.server(server, request, "/props")
    if status == 200 then
      server.asked_at_downs, server.is_plain = downs, text:find('"total_slots"', 1, true) ~= nil
    end
  end
end

-- A router knows a model only by its exact names, and cannot guess one.
function demand.understands(server, request)
  return not server.on_demand or request.method ~= "POST" or server.on_demand.names[request.found.model] == true
    or (server.is_plain and server.asked_at_downs == downs_of(server))
end

function demand.require_a_name(request)
  local is_understood = false
  for _, server in ipairs(request.model.servers) do
    if not demand.understands(server, request) then
      ask_whether_plain(server, request)
    end
    is_understood = is_understood or demand.understands(server, request)
  end
  if not is_understood and rollout.is_served(request.model) then
    common.refuse(400, ("Give the name %s as `model` in the body, with this spelling."):format(request.model.name))
  end
end

-- Asks which of them have the request's model loaded, where there is a choice. The question loads and wakes nothing.
function demand.look(request)
  for _, server in ipairs(#request.model.servers > 1 and request.model.servers or {}) do
    local is_stale = math.abs(common.now() - (server.looked_at or 0)) > FRESH_SECONDS
    if server.on_demand and is_stale and server.busy == 0 and health.is_up(server) and keys.opens(request, server) then
      server.looked_at = common.now()
      local status, text = ask.server(server, request, "/props?autoload=false&model=" .. common.quote(server.model.name))
      server.is_cold = status == 400 or text:find('"is_sleeping":%s*true') ~= nil
    end
  end
end

-- 0 where the model is loaded. Otherwise more for each request to its router's other models, which a load may wait for.
function demand.cost(server)
  local cost = server.is_cold and server.busy == 0 and 1 or 0
  for _, other in ipairs(cost > 0 and server.siblings or {}) do
    cost = cost + other.busy
  end
  return cost
end

return demand
