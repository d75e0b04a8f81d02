-- What the fleet has: its models, as their servers describe them, and the chat page.
local ask = require("ask")
local common = require("common")
local fleet = require("fleet")
local health = require("health")
local json = require("json")
local keys = require("keys")
local rollout = require("rollout")

local catalog = {}

-- A server is asked once, and again after it has been down, as it is at each restart. Until then its last answer holds.
local function remembered(server, client, path, read)
  local known, downs = server.answers[path], health.stats(server).chkdown or 0
  if health.is_up(server) and (not known or known.downs ~= downs) then
    local status, text = ask.server(server, client, path)
    if status < 300 or status == 404 then
      known = {downs = downs, value = status < 300 and read(text)}
      server.answers[path] = known
    end
  end
  return known and known.value
end

local function first_of(list)
  return type(list) == "table" and type(list[1]) == "table" and list[1] or {}
end

local function context_of(listing)
  local meta = first_of(listing.data).meta
  return type(meta) == "table" and tonumber(meta.n_ctx) or math.huge
end

local function with(original, changes)
  for key, value in pairs(original) do
    if changes[key] == nil then
      changes[key] = value
    end
  end
  return changes
end

-- A router lists all of its models, with their command lines, and tells no context of one that is not loaded.
local function reader_for(server)
  return function(text)
    local listing = json.decode(text)
    for _, entry in ipairs(server.on_demand and type(listing.data) == "table" and listing.data or {}) do
      if entry.id == server.on_demand.id then
        local context = server.on_demand.context > 0 and server.on_demand.context or nil
        local meta = with(type(entry.meta) == "table" and entry.meta or {}, {n_ctx = context})
        return {data = {{meta = meta, context_length = context, architecture = entry.architecture, tags = entry.tags}}}
      end
    end
    return not server.on_demand and listing
  end
end

-- A request may reach any of a model's servers, so the one with the smallest context describes it.
local function listing_of(request, model)
  local least
  for _, server in ipairs(model.servers) do
    local listing = keys.opens(request, server) and remembered(server, request, "/v1/models", reader_for(server))
    if listing and (not least or context_of(listing) < context_of(least)) then
      least = listing
    end
  end
  return least or {}
end

local function entry_of(listing, model, name)
  local status = rollout.is_served(model) and "loaded" or "unloaded" -- for the chat page
  local own = {id = name, aliases = json.array(model.names), status = {value = status}}
  return with({object = "model", created = 0, owned_by = "llamacpp"}, with(first_of(listing.data), own))
end

function catalog.reply_with_models(request)
  local data, models = json.array(), json.array()
  for _, model in ipairs(rollout.present_models()) do
    local listing = listing_of(request, model)
    for _, name in ipairs(model.names) do
      data[#data + 1] = entry_of(listing, model, name)
      models[#models + 1] = with(first_of(listing.models), {name = name, model = name})
    end
  end
  common.reply_json(request, 200, {object = "list", data = data, models = models})
end

function catalog.find(name)
  local known = fleet.names[name] and name or fleet.other_cases[name:lower()]
  if not known then
    local more = {code = "model_not_found", type = "invalid_request_error"}
    common.refuse(404, "No such model. GET /v1/models lists them.", more)
  end
  return fleet.names[known], known
end

function catalog.reply_with_model(request, name)
  local model, known = catalog.find(name)
  common.reply_json(request, 200, entry_of(listing_of(request, model), model, known))
end

-- As llama-server answers when it has several models, so that the chat page lets the user choose.
function catalog.reply_as_router(request)
  common.reply_json(request, 200, {
    role = "router",
    max_instances = #rollout.present_models(),
    models_autoload = false,
    model_alias = "llamafleet",
    model_path = "none",
    default_generation_settings = {params = {}, n_ctx = 0},
    ui_settings = {},
    build_info = "",
    cors_proxy_enabled = false,
  })
end

-- The chat page listens for models that load and unload. To it, all that have a server are loaded.
function catalog.reply_with_no_events(request)
  common.reply(request, 200, nil, {["content-type"] = "text/event-stream"})
end

local function is_page(text)
  return text:find("^\31\139") or text:lower():find("<html", 1, true) -- packed with gzip, or plain
end

-- Always the same one while it is up, as the files of two builds do not fit together.
function catalog.server_with_page()
  for _, server in ipairs(fleet.servers) do
    if health.is_up(server) and remembered(server, nil, "/", is_page) then
      return server
    end
  end
  common.refuse(404, "No healthy node has llama.cpp's chat page. The API is at /v1.")
end

return catalog
