-- Requests about an answer that is under way. The chat page resumes, stops and steers its streams with them.
local ask = require("ask")
local common = require("common")
local health = require("health")
local json = require("json")
local keys = require("keys")
local Recent = require("recent")

local streams = {}

local MAX_ID, MAX_QUESTION = 400, 16 * 1024
local servers = Recent.new()

-- With several models, the page adds ::MODEL to the id of a stream, but looks it up without.
function streams.note(request, txn)
  local id = txn.sf:req_fhdr("x-conversation-id"):sub(1, MAX_ID)
  if id ~= "" then
    servers:set(id, request.server)
    servers:set(id:match("^(.-)::") or id, request.server)
  end
end

function streams.server_of(request, id)
  local server = type(id) == "string" and servers:get(id:sub(1, MAX_ID))
  return server and keys.opens(request, server) and server
end

local function question_of(request, txn)
  if request.size > MAX_QUESTION then
    common.refuse(413, "The body is larger than 16 KiB, which is the most for this route.")
  end
  return txn.sf:req_body()
end

function streams.reply_to_lookup(request, txn)
  local question, asked, found = question_of(request, txn), {}, json.array()
  local ids = json.decode(question).conversation_ids
  for _, id in ipairs(type(ids) == "table" and ids or {}) do
    local server = streams.server_of(request, id)
    if server and not asked[server] then
      asked[server] = true
      for _, stream in ipairs(json.decode(select(2, ask.server(server, request, request.path, question)))) do
        found[#found + 1] = stream
      end
    end
  end
  common.reply_json(request, 200, found)
end

-- Only the server that is writing the answer knows its id. Returns whether one did.
function streams.reply_to_control(request, txn, candidates)
  for _, server in ipairs(candidates) do
    if server.busy > 0 and keys.opens(request, server) and health.is_up(server) then
      local reply = json.decode(select(2, ask.server(server, request, request.path, question_of(request, txn))))
      if reply.success == true then
        common.reply_json(request, 200, reply)
        return true
      end
    end
  end
end

return streams
