-- What HAProxy calls for a request, in order. This code runs without interruption until it waits for something.
local common = require("common")
local fleet = require("fleet")
local health = require("health")
local json = require("json")
local keys = require("keys")
local large = require("large")
local queue = require("queue")
local routes = require("routes")
local usage = require("usage")

local open, count = {}, 0
local process = tostring(common.now()) -- a request may come from an older one, whose ids mean nothing here

local function request_of(txn)
  return open[txn:get_var("txn.request") or ""]
end

local function release(request)
  queue.leave(request)
  large.leave(request)
  keys.release(request)
end

local function run(step, request, txn)
  local destination, refusal = common.try(step, request, txn)
  if refusal then
    release(request)
    common.reply_json(request, refusal.status, {error = refusal.error}, refusal.retry_after)
  end
  if request.is_routine or destination == "newest" then -- which logs it
    txn:set_var("txn.quiet", 1)
  end
  if request.reply then
    txn:set_var("txn.goes_to", "reply")
  elseif type(destination) == "table" then
    large.note_departure(request)
    request.server = destination
    txn:set_var("txn.goes_to", destination.backend)
    txn:set_var("txn.server", destination.name)
  elseif destination then
    txn:set_var("txn.goes_to", destination)
    txn.http:req_set_header("x-llamafleet-request", request.id)
    txn.http:req_set_header("x-llamafleet-found", request.found and common.quote(json.encode(request.found)) or "")
  end
end

local function new_request(txn)
  local given = txn.sf:req_fhdr("authorization") -- as llama-server finds a key
  local key = given ~= "" and given:gsub("^Bearer ", "") or txn.sf:req_fhdr("x-api-key")
  local tag = txn.sc:hex(txn.sc:sha2(key, 256))
  count = count + 1
  return {
    id = process .. "-" .. count,
    started = common.now(),
    method = txn.sf:method(),
    path = txn.sf:path(),
    query = txn.sf:query(),
    key = key,
    tag = tag,
    name = keys.name_of(tag),
  }
end

local function found_earlier(txn)
  local found = txn:get_var("txn.found") or ""
  return found ~= "" and json.decode(common.unquote(found)) or nil
end

-- A large request comes a second time, from the reader. It is logged and released when its first arrival ends.
core.register_action("before_body", {"http-req"}, function(txn)
  local earlier = open[txn:get_var("txn.earlier") or ""]
  local request = earlier or new_request(txn)
  open[request.id], request.found = request, found_earlier(txn)
  txn:set_var("txn.request", request.id)
  if earlier then
    txn:set_var("txn.is_second", 1)
    txn:set_var("txn.quiet", 1)
    if not request.found then
      core.sleep(1) -- it came back unread, and goes round again until the reader has been reloaded too
    end
  else
    run(routes.before_body, request, txn)
  end
end)

core.register_action("with_body", {"http-req"}, function(txn)
  local request = request_of(txn)
  if request then
    run(routes.with_body, request, txn)
  end
end)

core.register_service("reply", "http", function(applet)
  local request = request_of(applet)
  local reply = request and request.reply
  if not reply then -- the client has left
    reply = {status = 500, text = "", headers = {}}
  else
    request.status = reply.status
  end
  applet:set_status(reply.status)
  for name, value in pairs(reply.headers) do
    applet:add_header(name, tostring(value))
  end
  if reply.text then
    applet:add_header("content-length", tostring(#reply.text))
  end
  applet:start_response()
  if reply.text and applet.method ~= "HEAD" then
    applet:send(reply.text)
  end
  while not reply.text and not health.is_outdated() do
    applet:send(":\n\n")
    core.sleep(5)
  end
end)

core.register_action("note_answer", {"http-res"}, function(txn)
  local request = request_of(txn)
  if request then
    request.status = tonumber(txn.sf:status())
    large.leave(request)
  end
  if request and request.slot and request.slot.name == txn.sf:srv_name() then
    health.note(request.slot, request.status, request)
  end
end)

core.register_action("look_at_answer", {"http-res"}, function(txn)
  local request = request_of(txn)
  if request and request.slot then
    usage.look(request, txn.sf:res_body())
  end
end)

-- HAProxy drops the code of a request whose client has left, but it always asks for the log's line.
core.register_fetches("finish", function(txn)
  local request = request_of(txn)
  if not request or txn:get_var("txn.is_second") then
    return ""
  end
  open[request.id], request.status = nil, request.status or txn:get_var("txn.failure")
  request.has_ended = true
  if request.slot and (request.status == 502 or request.is_streaming) then
    request.slot.cut_an_answer = true
  end
  release(request)
  return txn:get_var("txn.quiet") and "" or usage.record(request)
end)

core.register_service("list_silent", "http", health.list_silent)

core.register_task(function()
  health.watch(function() return next(open) ~= nil end)
end)

if core.register_filter then -- from 2.5
  local Look = {id = "look", flags = filter.FLT_CFG_FL_HTX}
  Look.__index = Look

  function Look.new()
    return setmetatable({}, Look)
  end

  function Look:http_headers(txn, message)
    local request = message:is_resp() and request_of(txn)
    if request and request.slot and txn.sf:res_fhdr("content-type"):find("^text/event%-stream") then
      self.request, request.is_streaming = request, true
      filter.register_data_filter(self, message.channel)
    end
  end

  function Look:http_payload(_, message)
    usage.look(self.request, message:body() or "")
  end

  function Look:http_end(_, message)
    if self.request and message:is_resp() then
      self.request.is_streaming = false
    end
  end

  core.register_filter("look", Look, function(class) return class end)
end
