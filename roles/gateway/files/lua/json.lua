-- JSON for small documents. HAProxy's Lua comes without it.
local json = {null = {}}

local ARRAY = {}
local ESCAPES = {b = "\b", f = "\f", n = "\n", r = "\r", t = "\t"}
local WORDS = {["true"] = true, ["false"] = false, null = json.null}

function json.array(items)
  return setmetatable(items or {}, ARRAY)
end

-- `raw` is what stands between a string's quotes.
function json.unescape(raw)
  local parts, at = {}, 1
  while true do
    local slash = raw:find("\\", at, true)
    parts[#parts + 1] = raw:sub(at, (slash or 0) - 1)
    if not slash then
      return table.concat(parts)
    end
    local high, low = raw:match("^u([dD][89abAB]%x%x)\\u([dD]%x%x%x)", slash + 1)
    local code, letter = raw:match("^u(%x%x%x%x)", slash + 1), raw:sub(slash + 1, slash + 1)
    if high then
      local pair = 0x10000 + (tonumber(high, 16) & 0x3FF) * 0x400 + (tonumber(low, 16) & 0x3FF)
      parts[#parts + 1], at = utf8.char(pair), slash + 12
    elseif code then
      parts[#parts + 1], at = utf8.char(tonumber(code, 16)), slash + 6
    else
      parts[#parts + 1], at = ESCAPES[letter] or letter, slash + 2
    end
  end
end

local function parse(text, at)
  local first
  first, at = text:match("^%s*(.)()", at)
  if first == '"' then
    local stop = text:find('["\\]', at)
    while text:sub(stop, stop) == "\\" do
      stop = text:find('["\\]', stop + 2)
    end
    return json.unescape(text:sub(at, stop - 1)), stop + 1
  elseif first == "{" or first == "[" then
    local found = first == "[" and json.array() or {}
    while not text:find("^%s*[]}]", at) do
      local key = #found + 1
      if first == "{" then
        key, at = parse(text, at)
        at = assert(text:match("^%s*:()", at))
      end
      found[key], at = parse(text, at)
      at = text:match("^%s*,()", at) or at
    end
    return found, text:match("^%s*.()", at)
  end
  local word, after = text:match("^([%w.+-]+)()", at - 1)
  if WORDS[word] ~= nil then
    return WORDS[word], after
  end
  return assert(tonumber(word)), after
end

-- An empty table, unless the text is an object or an array.
function json.decode(text)
  local parsed, value = pcall(parse, text, 1)
  return parsed and type(value) == "table" and value ~= json.null and value or {}
end

function json.encode(value)
  local parts = {}
  if value == json.null then
    return "null"
  elseif type(value) == "string" then
    local escaped = value:gsub('["\\]', "\\%0"):gsub("%c", function(char) return ("\\u%04x"):format(char:byte()) end)
    return '"' .. escaped .. '"'
  elseif type(value) ~= "table" then
    return tostring(value)
  elseif getmetatable(value) == ARRAY then
    for index, item in ipairs(value) do
      parts[index] = json.encode(item)
    end
    return "[" .. table.concat(parts, ",") .. "]"
  end
  for key, item in pairs(value) do
    parts[#parts + 1] = json.encode(key) .. ":" .. json.encode(item)
  end
  table.sort(parts)
  return "{" .. table.concat(parts, ",") .. "}"
end

return json
