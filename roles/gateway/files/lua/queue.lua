-- Each model's queue, and the choice of a server with a free slot.
local common = require("common")
local demand = require("demand")
local fleet = require("fleet")
local health = require("health")
local keys = require("keys")
local Recent = require("recent")
local rollout = require("rollout")

local queue = {}

local conversations, turn = Recent.new(), 0

local function may_use(request, server, even_failing)
  return keys.opens(request, server) and demand.understands(server, request)
    and (even_failing or not health.is_failing(server)) and health.is_up(server)
end

-- A failing server is used when there is no other: its error tells the client more than the gateway's would.
local function any_server(request)
  for _, even_failing in ipairs({false, true}) do
    for _, server in ipairs(request.model.servers) do
      if may_use(request, server, even_failing) then
        return server
      end
    end
  end
end

local function is_better(server, best)
  local ahead = demand.cost(server) - demand.cost(best)
  ahead = ahead ~= 0 and ahead or server.busy * best.slots - best.busy * server.slots
  return ahead < 0 or (ahead == 0 and server.turn < best.turn)
end

-- The server that holds the conversation's cache, unless it is full. Otherwise one that has the model loaded, of those
-- the least busy, and of those the idlest.
local function free_server(request)
  local any = any_server(request)
  local even_failing, best = any and health.is_failing(any), nil
  local known = request.conversation and conversations:get(request.conversation)
  known = known and demand.cost(known) == 0 and known
  for _, server in ipairs(any and request.model.servers or {}) do
    local wanted = server.busy < server.slots and (server == known or not best or is_better(server, best))
    if wanted and may_use(request, server, even_failing) then
      best = server
      if server == known then
        break
      end
    end
  end
  return best
end

function queue.has_free_slot(model)
  for _, server in ipairs(model.servers) do
    if server.busy < server.slots and health.is_up(server) then
      return true
    end
  end
end

local function remove(model, index)
  local request = table.remove(model.waiting, index)
  model.waiting_bytes, request.place = model.waiting_bytes - request.held, nil
end

local function hand_out_slots(model)
  local index = 1
  while model.waiting[index] and queue.has_free_slot(model) do
    local request = model.waiting[index]
    local server = free_server(request)
    if server then
      remove(model, index)
      turn = turn + 1
      request.slot, server.busy, server.turn = server, server.busy + 1, turn
      server.is_cold = false
      if request.conversation then
        conversations:set(request.conversation, server)
      end
    else
      index = index + 1
    end
  end
end

-- Gives up the request's slot, or its place in the queue.
function queue.leave(request)
  if request.slot then
    request.slot.busy, request.slot = request.slot.busy - 1, nil
    hand_out_slots(request.model)
  end
  for index, other in ipairs(request.place and request.model.waiting or {}) do
    if other == request then
      return remove(request.model, index)
    end
  end
end

local function is_overfull(model)
  return #model.waiting > fleet.queue_length or model.waiting_bytes > rollout.share_of(fleet.queue_memory)
end

function queue.require_a_server(request)
  return any_server(request) or common.refuse(503, "No node that serves this model is healthy.", {retry_after = 10})
end

function queue.require_patience(request)
  if common.now() - request.started > fleet.queue_seconds then
    common.refuse(503, ("No slot became free within %d s."):format(fleet.queue_seconds), {retry_after = 30})
  end
end

-- Returns a server whose slot the request now holds, or nil if a newer process or another model must take it.
function queue.wait_for_slot(request)
  local model = request.model
  model.places = model.places + 1
  request.place, model.waiting_bytes = model.places, model.waiting_bytes + request.held
  table.insert(model.waiting, request)
  hand_out_slots(model)
  request.turned_away = is_overfull(model)
  while request.place do
    if request.turned_away then
      common.refuse(503, "Too many requests are waiting for this model.", {retry_after = 10})
    elseif health.is_outdated() or (request.may_choose_again and not any_server(request)) then
      return queue.leave(request)
    end
    queue.require_patience(request)
    queue.require_a_server(request)
    -- Nothing can wake a sleeping request, so those at the front look often.
    local ahead = math.max(request.place - model.waiting[1].place, 0)
    core.msleep(math.min(5 + 5 * ahead, 500))
    if model.waiting[1] == request then
      hand_out_slots(model) -- a server may have come back
    end
  end
  local slot = request.slot
  if slot then
    health.wait_out_a_crash(slot)
  end
  return slot
end

return queue
