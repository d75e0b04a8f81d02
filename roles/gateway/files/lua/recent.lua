-- A table that forgets all but its latest entries.
local Recent = {}
Recent.__index = Recent

local ENTRIES = 10000

function Recent.new()
  return setmetatable({newer = {}, older = {}, count = 0}, Recent)
end

function Recent:get(key)
  return self.newer[key] or self.older[key]
end

function Recent:set(key, value)
  self.count = self.count + (self.newer[key] and 0 or 1)
  if self.count > ENTRIES then
    self.newer, self.older, self.count = {}, self.newer, 1
  end
  self.newer[key] = value
end

return Recent
