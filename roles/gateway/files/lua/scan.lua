-- Finds a body's model and conversation in one pass, without building its JSON.
local common = require("common")
local json = require("json")
local settings = json.decode(require("settings"))

local scan = {}

local KEPT = 2048 -- bytes of a string. A model's name fits even if all of it is escaped
local BACKSLASH = ("\\"):byte()
local TO_ANY_MARK, TO_BRACKET_OR_QUOTE = '^[^]["{},]*(.?)()', '^[^]["{}]*(.?)()'
local INSTRUCTIONS = {system = true, developer = true}

local Scanner = {}
Scanner.__index = Scanner

-- The first character after what the pattern skips, or nil at the end of the body.
function Scanner:next(skip)
  local mark
  mark, self.at = self.text:match(skip, math.min(self.at, #self.text + 1))
  return mark ~= "" and mark or nil
end

-- Passes the string whose opening quote was just read. Returns its start, still escaped, and its length.
function Scanner:string()
  local text, first, quote = self.text, self.at, self.at - 1
  repeat
    quote = text:find('"', quote + 1, true) or #text + 1
    local before = quote - 1
    while text:byte(before) == BACKSLASH do
      before = before - 1
    end
  until quote > #text or (quote - before) % 2 == 1
  self.at = quote + 1
  return text:sub(first, math.min(quote, first + KEPT) - 1), quote - first
end

-- Passes the value that `mark` opens, inside `depth` others. Returns its longest string, as `string` does.
function Scanner:value(mark, depth)
  local longest, most, open = "", 0, 0
  while mark do
    if mark == '"' then
      local start, length = self:string()
      if length > most then
        longest, most = start, length
      end
    elseif mark == "{" or mark == "[" then
      open = open + 1
      if depth + open > settings.max_nesting then
        common.refuse(400, ("The JSON is nested more than %d levels deep."):format(settings.max_nesting))
      end
    else
      open = open - 1
    end
    mark = open > 0 and self:next(TO_BRACKET_OR_QUOTE)
  end
  return longest, most
end

-- Iterates over an object: each key, and the mark that opens its value, which the caller must pass.
-- A number, true, false and null have no mark.
function Scanner:members()
  local mark
  return function()
    while mark ~= "}" do
      mark = self:next(TO_ANY_MARK)
      if mark == '"' then
        local key = json.unescape((self:string()))
        local opening = self:next(TO_ANY_MARK)
        mark = opening == "}" and opening or nil
        return key, opening ~= "," and opening ~= "}" and opening or nil
      elseif mark ~= "," then
        return nil
      end
    end
  end
end

-- A conversation is known by its first message that is not a system prompt, which many may share.
function Scanner:conversation()
  local mark = self:next(TO_BRACKET_OR_QUOTE)
  while mark == "{" do
    local role, content
    for key, opening in self:members() do
      local start, length = self:value(opening, 3)
      role = key == "role" and start or role
      content = key == "content" and length .. start or content
    end
    if not INSTRUCTIONS[role] then
      self:value("[", 1) -- the rest of the list
      return content
    end
    mark = self:next(TO_BRACKET_OR_QUOTE)
  end
  if mark ~= "]" then
    self:value(mark, 2)
    self:value("[", 1)
  end
end

local function scan_json(text)
  local scanner = setmetatable({text = text, at = 1}, Scanner)
  local mark, model, conversation = scanner:next(TO_BRACKET_OR_QUOTE), nil, nil
  if mark ~= "{" then
    scanner:value(mark, 0)
    return
  end
  for key, opening in scanner:members() do
    if opening == "[" and (key == "messages" or key == "input") then
      conversation = scanner:conversation()
    else
      local start = scanner:value(opening, 1)
      if key == "model" then
        model = opening == '"' and json.unescape(start) or nil
      end
    end
  end
  return model, conversation
end

local function scan_form(text, boundary)
  local _, at = text:find("--" .. boundary, 1, true)
  while at do
    local head, value = text:sub(at + 1, at + KEPT):match("^(\r\n.-\r\n)\r\n([^\r]*)\r")
    if head and head:lower():find(';%s*name="?model"?[;\r]') then
      return value
    end
    _, at = text:find("\r\n--" .. boundary, at + 1, true)
  end
end

-- The `model` and the `conversation` of as much of the body as has arrived.
function scan.body(txn)
  local content_type = txn.sf:req_fhdr("content-type")
  local boundary = content_type:lower():find("^multipart/") and content_type:match('boundary="?([^";]+)')
  local model, conversation = (boundary and scan_form or scan_json)(txn.sf:req_body(), boundary)
  return {model = model ~= "" and model or nil, conversation = conversation and txn.c:hex(txn.c:sha1(conversation))}
end

function scan.require_size(txn)
  if tonumber(txn.sf:req_body_size()) > settings.max_body then
    common.refuse(413, ("The body is larger than %d MiB."):format(settings.max_body // 2^20))
  end
end

return scan
