-- What each of llama-server's routes means for a fleet.
local catalog = require("catalog")
local common = require("common")
local demand = require("demand")
local fleet = require("fleet")
local health = require("health")
local keys = require("keys")
local large = require("large")
local queue = require("queue")
local rollout = require("rollout")
local scan = require("scan")
local streams = require("streams")
local usage = require("usage")

local routes = {}

local function set_of(value, words, set)
  for word in words:gmatch("%S+") do
    set[word] = value
  end
  return set
end

-- Paths are written without /v1. These take a slot of a server of that kind.
local KINDS = set_of("completion", [[
  /completion /completions /chat/completions /responses /messages /infill /audio/transcriptions /audio/speech /tts
  /systemone
]], set_of("embedding", "/embedding /embeddings", set_of("rerank", "/rerank /reranking", {})))
-- A server answers these while its slots are busy.
local QUICK = set_of(true, [[
  /tokenize /detokenize /apply-template /props /slots /lora-adapters /metrics /chat/completions/control
  /chat/completions/input_tokens /responses/input_tokens /messages/count_tokens
]], {})
local PAGE_FILES = set_of(true, "html js mjs css json map webmanifest svg png jpg webp ico woff woff2 ttf wasm txt", {})

local function is_for_page(request, path)
  local extension = request.path:match("^/[%w_./~@-]+%.(%w+)$")
  local is_file = PAGE_FILES[extension] and not path:find("..", 1, true) and not path:find("^/models/")
  return (request.method == "GET" or request.method == "HEAD") and (request.path == "/" or is_file)
end

local function reply_to_preflight(request, txn)
  common.reply(request, 200, "", {
    ["access-control-allow-credentials"] = "true",
    ["access-control-allow-methods"] = "GET, POST, DELETE, OPTIONS",
    ["access-control-allow-headers"] = txn.f:req_fhdr("access-control-request-headers") or "*",
  })
end

-- A request need not name its model if only one can answer it, or if all would answer alike.
local function implied_model(request, path)
  local able = {}
  for _, model in ipairs(fleet.models) do
    if keys.opens_model(request, model) and (KINDS[path] or model.kind) == model.kind then
      able[#able + 1] = model
    end
  end
  able = able[1] and rollout.meant_of(able) or {rollout.only_model()}
  local matters = KINDS[path] or QUICK[path] or path == "/realtime" or path:find("^/slots/")
  if #able == 1 or (able[1] and (not matters or path == "/chat/completions/control")) then
    return able[1]
  end
  common.refuse(400, "Name a model in valid JSON, a multipart form or ?model=. GET /v1/models lists them.")
end

local function choose_model(request, path, name)
  request.model = name and catalog.find(name) or implied_model(request, path)
  if not keys.opens_model(request, request.model) then
    keys.refuse()
  end
end

local function reply_for_fleet(request, path, name)
  if path == "/models" then
    catalog.reply_with_models(request)
  elseif path == "/models/sse" and not name and not rollout.only_model() then
    request.is_routine = true
    catalog.reply_with_no_events(request)
  elseif path:find("^/models/.") and path ~= "/models/sse" then
    catalog.reply_with_model(request, common.unquote(path:sub(#"/models/" + 1)))
  elseif path == "/metrics" and not name then
    request.is_routine = true
    usage.reply_with_metrics(request)
  elseif path == "/props" and not name and not rollout.only_model() then
    catalog.reply_as_router(request)
  end
end

-- Each of the two steps gives the request a reply, or returns where it goes: a server, or the name of a backend.
function routes.before_body(request, txn)
  local path = request.path:gsub("^/v1/", "/")
  request.route = (KINDS[path] or QUICK[path] or path == "/models" or path == "/realtime") and request.path or nil
  request.route = request.route or path:find("^/models/.") and "/v1/models/NAME"
  if request.method == "OPTIONS" then
    request.is_routine = true
    return reply_to_preflight(request, txn)
  elseif is_for_page(request, path) then
    request.is_routine = true
    return catalog.server_with_page()
  elseif not request.name then
    keys.refuse()
  elseif request.method == "GET" or request.method == "HEAD" then
    return reply_for_fleet(request, path, common.parameter(request, "model"))
  elseif (common.unquote(path) .. "/"):find("/models/") then -- a router would load, unload, fetch or delete one
    common.refuse(404, "The gateway does not load, unload or download models. A request loads the model that it names.")
  end
  scan.require_size(txn)
end

local function to_model(request, txn, path)
  local needs_slot = request.method == "POST" and KINDS[path] ~= nil
  demand.require_a_name(request)
  if needs_slot then
    demand.look(request)
  end
  if not health.is_outdated() then
    request.server = (needs_slot and queue.wait_for_slot or queue.require_a_server)(request)
  end
  if request.has_ended then -- a large one, whose first arrival has lost its client
    common.refuse(400, "The client has left.")
  elseif request.server and not health.has_its_model(request.server, request) then
    queue.leave(request)
    request.server = nil
    return to_model(request, txn, path)
  elseif request.server then
    streams.note(request, txn)
  elseif request.may_choose_again and not health.is_outdated() then -- its model lost its last server while it waited
    request.may_choose_again = false
    choose_model(request, path)
    return to_model(request, txn, path)
  end
  return request.server or "newest"
end

function routes.with_body(request, txn)
  local path, found = request.path:gsub("^/v1/", "/"), request.found or scan.body(txn)
  request.size = tonumber(txn.sf:req_body_size())
  request.held = math.min(request.size, fleet.small_body)
  if found.refusal then
    error(found.refusal)
  elseif not request.found and request.size > fleet.small_body then
    return large.wait_for_turn(request, fleet.names[found.model] or rollout.only_model())
  end
  request.found = found
  local owner = path == "/stream" and streams.server_of(request, common.parameter(request, "conv_id"))
  if owner then
    request.model = owner.model
    return owner
  elseif path == "/streams/lookup" and request.method == "POST" then
    return streams.reply_to_lookup(request, txn)
  end
  local name = found.model or common.parameter(request, "model")
  request.may_choose_again = not name
  choose_model(request, path, name)
  if path == "/chat/completions/control" then
    if streams.reply_to_control(request, txn, found.model and request.model.servers or fleet.servers) then
      return
    end
  elseif request.method == "POST" or path == "/realtime" then
    keys.count(request)
  end
  request.conversation = found.conversation and found.conversation .. request.model.name
  return to_model(request, txn, path)
end

return routes
