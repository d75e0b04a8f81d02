-- Turns at the reader, whose buffers are so large that only a few bodies may be in it at once.
-- A turn lasts until the body has left for a server.
local common = require("common")
local fleet = require("fleet")
local health = require("health")
local queue = require("queue")

local large = {}

local SLOWEST_LINK = 5e6 -- bytes a second, to a node
local holding, waiting, from_the_back = {}, {}, false

local function remove(list, request)
  for index, other in ipairs(list) do
    if other == request then
      return table.remove(list, index)
    end
  end
end

-- The oldest and the newest take turns, so that a crowd of stalled uploads does not hold up the request after them.
local function hand_out_turns()
  for index = #holding, 1, -1 do
    if (holding[index].turn_ends or math.huge) < common.now() then
      table.remove(holding, index)
    end
  end
  while waiting[1] and #holding < fleet.large_bodies do
    local request = table.remove(waiting, from_the_back and #waiting or 1)
    request.has_turn, from_the_back = true, not from_the_back
    table.insert(holding, request)
  end
end

function large.leave(request)
  if remove(holding, request) or remove(waiting, request) then
    hand_out_turns()
  end
end

-- HAProxy does not tell when a body has been sent. The turn ends with the answer's first line, or after this time.
function large.note_departure(request)
  request.turn_ends = common.now() + (request.size or 0) / SLOWEST_LINK
end

-- One model's queue must not keep the reader from the others.
local function make_room(model)
  local counts = {}
  for _, other in ipairs(holding) do
    if other.place and other.model ~= model then
      counts[other.model] = (counts[other.model] or 0) + 1
      if counts[other.model] > math.max(fleet.large_bodies // #fleet.models, 1) then
        other.turned_away = true
        return
      end
    end
  end
end

-- `model` is the request's, if the start of its body tells. Returns the backend that it goes to.
function large.wait_for_turn(request, model)
  table.insert(waiting, request)
  hand_out_turns()
  if #waiting > fleet.large_queue_length then
    common.refuse(503, "Too many large requests are waiting.", {retry_after = 10})
  end
  while not request.has_turn do
    if health.is_outdated() then
      return "newest"
    end
    queue.require_patience(request)
    make_room(model)
    core.msleep(20)
    hand_out_turns()
  end
  return "reader"
end

return large
