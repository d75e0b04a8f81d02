-- The clock, and the gateway's own answers.
local json = require("json")

local common = {}

local ERROR_TYPES = {
  [401] = "authentication_error",
  [404] = "not_found_error",
  [429] = "rate_limit_error",
  [500] = "server_error",
  [502] = "server_error",
  [503] = "unavailable_error",
}

function common.now()
  local now = core.now()
  return now.sec + now.usec / 1e6
end

-- Ends the request with an error in OpenAI's shape. `more` may have `code`, `type` and `retry_after`.
function common.refuse(status, message, more)
  more = more or {}
  error({
    status = status,
    retry_after = more.retry_after,
    error = {
      message = message,
      type = more.type or ERROR_TYPES[status] or "invalid_request_error",
      param = json.null,
      code = more.code or status,
    },
  })
end

-- Runs a step of a request. Returns its result, or nil and the refusal that ended it.
function common.try(step, ...)
  local done, result = pcall(step, ...)
  if not done and type(result) ~= "table" then
    error(result, 0)
  end
  return done and result or nil, not done and result or nil
end

function common.reply(request, status, text, headers)
  request.reply = {status = status, text = text, headers = headers}
end

function common.reply_json(request, status, document, retry_after)
  local headers = {["content-type"] = "application/json; charset=utf-8", ["retry-after"] = retry_after}
  common.reply(request, status, json.encode(document), headers)
end

-- For a header from one of the gateway's processes to another.
function common.quote(text)
  return (text:gsub("%W", function(char) return ("%%%02X"):format(char:byte()) end))
end

function common.unquote(text)
  return (text:gsub("%%(%x%x)", function(digits) return string.char(tonumber(digits, 16)) end))
end

function common.parameter(request, name)
  local value = ("&" .. request.query):match("&" .. name .. "=([^&]+)")
  return value and common.unquote((value:gsub("+", " ")))
end

return common
