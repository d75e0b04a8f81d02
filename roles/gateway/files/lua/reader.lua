-- The second process, which holds a large body while it is scanned. It tells the first what it has found.
local common = require("common")
local json = require("json")
local scan = require("scan")
local settings = json.decode(require("settings"))

local LEAST_RATE = 64 * 1024 -- bytes a second, while others may be waiting

local function tell(txn, found, refusal)
  txn.http:req_set_header("x-llamafleet-found", common.quote(json.encode(found or {refusal = refusal})))
end

local function watch_upload(txn)
  local length, earlier, since = tonumber(txn.sf:req_fhdr("content-length")) or 0, 0, common.now()
  while tonumber(txn.sf:req_body_len()) < length do
    if common.now() - since >= 1 then
      local arrived = tonumber(txn.sf:req_body_len())
      if arrived - earlier < LEAST_RATE and tonumber(txn.sf:fe_conn()) >= settings.large_bodies then
        common.refuse(503, "This large request arrives too slowly, and others are waiting.", {retry_after = 10})
      end
      earlier, since = arrived, common.now()
    end
    core.msleep(5)
  end
end

core.register_action("watch_upload", {"http-req"}, function(txn)
  local _, refusal = common.try(watch_upload, txn)
  if refusal then
    tell(txn, nil, refusal)
  end
end)

core.register_action("scan", {"http-req"}, function(txn)
  tell(txn, common.try(function()
    scan.require_size(txn) -- a chunked body tells its size only now
    return scan.body(txn)
  end))
  collectgarbage() -- the copy of the body
end)
