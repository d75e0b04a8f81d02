-- Which servers can take a request: what HAProxy's checks say, and the faults that they miss.
local ask = require("ask")
local common = require("common")
local fleet = require("fleet")
local json = require("json")

local health = {}

local FRESH_SECONDS = 0.1
local ERRORS_IN_A_ROW, TRIAL_SECONDS, OUT_SECONDS = 3, 5, 30
local FROZEN_SECONDS = 20
local TRIALS = {
  completion = {"/completion", '"prompt":"Hello","n_predict":1'},
  embedding = {"/embedding", '"input":"Hello"'},
  rerank = {"/rerank", '"query":"Hello","documents":["Hi"]'},
}

local function haproxy_server(server)
  return core.backends[server.backend].servers[server.name]
end

-- HAProxy's figures. Reading them is slow, so they are kept for a moment.
function health.stats(server)
  local now = common.now()
  if not server.stats or math.abs(now - server.stats_read) > FRESH_SECONDS then
    server.stats, server.stats_read = haproxy_server(server):get_stats(), now
  end
  return server.stats
end

function health.is_up(server)
  return not server.closed and (server.other_model_until or 0) < common.now()
    and health.stats(server).status:find("^UP") ~= nil
end

function health.is_failing(server)
  return (server.out_until or 0) > common.now()
end

-- After a reload, the old process checks no server any more.
function health.is_outdated()
  return tonumber(core.get_info().Stopping) == 1
end

-- A 500 may be the client's fault. So after a few, a request that is known to be good decides.
function health.note(server, status, client)
  if status < 400 then
    server.errors = 0
  elseif status == 500 and not health.is_failing(server) then
    server.errors = (server.errors or 0) + 1
    if server.errors >= ERRORS_IN_A_ROW then
      local trial = TRIALS[server.model.kind]
      local body = ('{"model":%s,%s}'):format(json.encode(server.model.name), trial[2])
      server.out_until = common.now() + TRIAL_SECONDS
      if ask.server(server, client, trial[1], body, TRIAL_SECONDS) == 500 then
        server.out_until = common.now() + OUT_SECONDS
        core.Warning(("%s fails every request, and is left out for %d s"):format(server.name, OUT_SECONDS))
      else
        server.out_until, server.errors = nil, 0
      end
    end
  end
end

-- A server that dies closes its connections before its port, where the next request would connect and be lost. So after
-- a cut answer a question goes first. By the time that it fails, the port refuses, and HAProxy takes another server.
function health.wait_out_a_crash(server)
  if server.cut_an_answer then
    ask.server(server, nil, "/health", nil, TRIAL_SECONDS)
    server.cut_an_answer = nil
  end
end

-- Someone else's server shows no sign, and lists its models only for a key. So it is asked before each request.
function health.has_its_model(server, client)
  if not server.reported then
    return true
  end
  local status, text = ask.server(server, client, "/v1/models")
  local listed = json.decode(text).data
  for _, entry in ipairs(type(listed) == "table" and listed or {}) do
    if type(entry) == "table" and entry.id == server.reported then
      return true
    end
  end
  server.other_model_until = status ~= 401 and common.now() + TRIAL_SECONDS or nil
  return status == 401 -- the request will get the same answer
end

-- The newest process answers this for all. A server that drains or reads a long prompt still answers its checks.
function health.list_silent(applet)
  local silent = {}
  for _, server in ipairs(fleet.servers) do
    silent[server.name] = not health.is_up(server) and (health.stats(server).check_status or ""):find("TOUT") ~= nil
  end
  applet:set_status(200)
  applet:start_response()
  applet:send(json.encode(silent))
end

-- Ends the requests of a server that has frozen.
function health.watch(has_requests)
  local since = {}
  while true do
    core.sleep(2)
    local silent = has_requests() and json.decode(ask.newest("/silent")) or {}
    for _, server in ipairs(fleet.servers) do
      since[server] = silent[server.name] and (since[server] or common.now()) or nil
      if since[server] and common.now() - since[server] >= FROZEN_SECONDS then
        haproxy_server(server):shut_sess()
      end
    end
  end
end

return health
