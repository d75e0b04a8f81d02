-- The metrics and the access log. Their labels come from the fleet's configuration, and never from a client.
local ask = require("ask")
local common = require("common")
local fleet = require("fleet")
local health = require("health")
local json = require("json")

local usage = {}

local ENDS = 2048 -- bytes at each end of an answer, where a server puts its counts of tokens
local counters = {requests_total = {}, request_seconds_total = {}, tokens_total = {}}
local HELP = {
  requests_total = "Requests, by the name of their key, their model and their status.",
  request_seconds_total = "Time from the start of a request to the end of its answer, with its wait in the queue.",
  tokens_total = "Tokens that the servers have reported.",
  queue_length = "Requests that wait for a slot.",
  server_up = "Whether a server that is meant to serve gets requests.",
  server_downs_total = "Times that a server has gone down, or has drained for a restart.",
  slots = "Requests that a server can work on at once.",
  slots_in_use = "Requests that a server is working on.",
}

local function labels(...)
  local given, parts = {...}, {}
  for index = 1, #given, 2 do
    parts[#parts + 1] = ('%s="%s"'):format(given[index], (given[index + 1]:gsub('[\\"]', "\\%0")))
  end
  return table.concat(parts, ",")
end

local function add(counter, series, amount)
  counters[counter][series] = (counters[counter][series] or 0) + amount
end

-- Holds nothing back: it only remembers how an answer begins and ends.
function usage.look(request, piece)
  local seen = (request.seen or "") .. piece
  request.seen = #seen > 3 * ENDS and seen:sub(1, ENDS) .. " " .. seen:sub(-ENDS) or seen
end

-- In the words of OpenAI's chat API, of llama.cpp's own, or of Anthropic's and the Responses API.
local function tokens_of(request)
  local counts = {}
  for name, count in (request.seen or ""):gmatch('"([%l_]+)":(%d+)[,}]') do
    counts[name] = math.tointeger(tonumber(count))
  end
  local prompt = counts.prompt_tokens
    or (counts.prompt_n and counts.prompt_n + (counts.cache_n or 0))
    or (counts.input_tokens and counts.input_tokens + (counts.cache_read_input_tokens or 0))
  return prompt, counts.completion_tokens or counts.predicted_n or counts.output_tokens
end

-- Counts a request that has ended, and returns its line for the log. 499: the client left before any answer.
function usage.record(request)
  local name, model = request.name or "unknown", request.model and request.model.name or ""
  local status, seconds = request.status or 499, math.max(common.now() - request.started, 0)
  local prompt, generated = tokens_of(request)
  add("requests_total", labels("key", name, "model", model, "status", tostring(status)), 1)
  add("request_seconds_total", labels("key", name, "model", model), seconds)
  for direction, count in pairs({prompt = prompt, generated = generated}) do
    add("tokens_total", labels("key", name, "model", model, "direction", direction), count)
  end
  return ("key=%s model=%s node=%s route=%s status=%d seconds=%.3f prompt_tokens=%s generated_tokens=%s"):format(
    json.encode(name), json.encode(model), request.server and request.server.node or "-", request.route or "-",
    status, seconds, prompt or "-", generated or "-")
end

local function readings()
  local found = {queue_length = {}, server_up = {}, server_downs_total = {}, slots = {}, slots_in_use = {}}
  for _, model in ipairs(fleet.models) do
    found.queue_length[labels("model", model.name)] = #model.waiting
  end
  for _, server in ipairs(fleet.servers) do
    local series = labels("model", server.model.name, "node", server.node, "server", server.name)
    local up = health.is_up(server) and not health.is_failing(server)
    found.server_up[series] = (up and 1) or (not server.resting and 0) or nil
    found.server_downs_total[series] = health.stats(server).chkdown or 0
    found.slots[series], found.slots_in_use[series] = server.slots, server.busy
  end
  return found
end

function usage.reply_with_metrics(request)
  local lines = {ask.metrics()}
  for _, metrics in ipairs({counters, readings()}) do
    for name, values in pairs(metrics) do
      local kind = name:find("_total$") and "counter" or "gauge"
      lines[#lines + 1] = ("# HELP llamafleet_%s %s\n# TYPE llamafleet_%s %s\n"):format(name, HELP[name], name, kind)
      for series, value in pairs(values) do
        lines[#lines + 1] = ("llamafleet_%s{%s} %s\n"):format(name, series, value)
      end
    end
  end
  common.reply(request, 200, table.concat(lines), {["content-type"] = "text/plain; version=0.0.4"})
end

return usage
