-- The gateway's own questions. They go through a socket that always belongs to the newest process.
-- Only short answers can be read so: in HAProxy 2.6 and 3.0, a Lua socket stalls once its buffer has been full.
local fleet = require("fleet")

local ask = {}

local SECONDS = 2

local function exchange(target, headers, body, seconds)
  local socket = core.tcp()
  socket:settimeout(seconds or SECONDS)
  local head = ("%s %s HTTP/1.0\r\nhost: localhost\r\n%s"):format(body and "POST" or "GET", target, headers)
  local text = socket:connect("unix@" .. fleet.questions_socket)
    and socket:send(("%scontent-length: %d\r\n\r\n%s"):format(head, #(body or ""), body or ""))
    and socket:receive("*a")
  socket:close()
  local status, rest = (text or ""):match("^HTTP/%S+ (%d+).-\r\n\r\n()")
  return tonumber(status) or 502, rest and text:sub(rest) or ""
end

-- Uses the client's key, as the gateway has none. Returns the status, or 502 for no answer, and the text.
function ask.server(server, client, target, body, seconds)
  local headers = {
    ("x-llamafleet-backend: %s\r\nx-llamafleet-server: %s\r\n"):format(server.backend, server.name),
    client and ("authorization: Bearer %s\r\n"):format(client.key) or "",
    target == "/" and "accept-encoding: gzip\r\nrange: bytes=0-1999\r\n" or "",
  }
  return exchange(target, table.concat(headers), body, seconds)
end

function ask.newest(target)
  return (select(2, exchange(target, "")))
end

-- HAProxy's own, which are long in a large fleet.
function ask.metrics()
  if not core.httpclient then -- before 2.5
    return ask.newest("/metrics")
  end
  local answer = core.httpclient():get({url = "http://127.0.0.1/metrics", dst = "unix@" .. fleet.questions_socket})
  return answer.status == 200 and answer.body or ""
end

return ask
