-- The fleet's models, servers, keys and limits, as the plan has written them, with their state in this process.
local json = require("json")

local fleet = json.decode(require("settings"))

fleet.servers, fleet.names = {}, {}
local routers = {}
for _, model in ipairs(fleet.models) do
  model.name, model.waiting, model.waiting_bytes, model.places = model.names[1], {}, 0, 0
  for _, name in ipairs(model.names) do
    fleet.names[name] = model
  end
  for _, server in ipairs(model.servers) do
    server.model, server.keys = model, fleet.key_sets[server.key_set]
    server.busy, server.turn, server.answers = 0, 0, {}
    table.insert(fleet.servers, server)
    if server.on_demand then
      server.siblings = routers[server.on_demand.router] or {}
      routers[server.on_demand.router] = server.siblings
      table.insert(server.siblings, server)
    end
  end
end

return fleet
