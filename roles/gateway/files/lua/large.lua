-- Turns at the reader, whose buffers are so large that only a few bodies may be in it at once.
-- A turn lasts until the body has left for a server.
local common = require("common")
local fleet = require("fleet")
local health = require("health")
local queue = require("queue")
local rollout = require("rollout")

local large = {}

local SLOWEST_LINK = 5e6 -- bytes a second, to a node
local GRACE_SECONDS = 2
local holding, waiting, from_the_back, next_in_turn = {}, {}, false, nil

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
    local request = remove(waiting, next_in_turn) or table.remove(waiting, from_the_back and #waiting or 1)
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

-- A body that tells its model only at its end may well be for the same queue, so it waits a little first.
local function could_be_served(request, instead_of)
  for _, model in ipairs(fleet.models) do
    local may_be_its = request.hint == model or (not request.hint and common.now() - request.started > GRACE_SECONDS)
    if may_be_its and model ~= instead_of and queue.has_free_slot(model) then
      return true
    end
  end
end

-- One model's queue must not keep the reader from the others.
local function make_room(request)
  local counts, newest = {}, nil
  for _, other in ipairs(holding) do
    if other.turned_away then
      return
    elseif other.place and other.model ~= request.hint then
      counts[other.model] = (counts[other.model] or 0) + 1
      local over_share = request.hint and counts[other.model] > math.max(rollout.share_of(fleet.large_bodies), 1)
      newest = (over_share or could_be_served(request, other.model)) and other or newest
    end
  end
  if newest then
    newest.turned_away, next_in_turn = true, request
  end
end

local function turn_away_from_the_longest_line()
  local counts, most, newest = {}, 0, nil
  for _, other in ipairs(waiting) do
    local count = (counts[other.hint or "unknown"] or 0) + 1
    counts[other.hint or "unknown"] = count
    if count >= most then
      most, newest = count, other
    end
  end
  remove(waiting, newest).turned_away = true
end

-- `hint` is the request's model, if the start of its body tells. Returns the backend that it goes to.
function large.wait_for_turn(request, hint)
  request.hint = hint
  table.insert(waiting, request)
  hand_out_turns()
  if #waiting > fleet.large_queue_length then
    turn_away_from_the_longest_line()
  end
  while not request.has_turn do
    if request.turned_away then
      common.refuse(503, "Too many large requests are waiting.", {retry_after = 10})
    elseif health.is_outdated() then
      return "newest"
    end
    queue.require_patience(request)
    make_room(request)
    core.msleep(20)
    hand_out_turns()
  end
  return "reader"
end

return large
