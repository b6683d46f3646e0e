-- Strips a fresh interpreter down to what a health script may use, and returns the function that runs one.
-- Written for both Lua 5.1 and 5.2.

local G, string, table, math, os, coroutine = _G, string, table, math, os, coroutine
local error, next, pcall, rawget, select, tostring, type = error, next, pcall, rawget, select, tostring, type
local compile, unpack = loadstring or load, unpack or table.unpack
local format, gmatch, lower, sub, sort = string.format, string.gmatch, string.lower, string.sub, table.sort
local traceback, set_metatable = debug.traceback, debug.setmetatable

local function set_of(names)
  local set = {}
  for name in gmatch(names, "%S+") do set[name] = true end
  return set
end

local BASE = set_of [[
  _G assert collectgarbage error getfenv getmetatable ipairs next pcall rawequal rawget rawset select setfenv
  setmetatable tonumber type xpcall
]]

-- Bytecode is not verified when it is loaded, and could reach outside the interpreter.
local function compile_text(source, name)
  if type(source) ~= "string" or sub(source, 1, 1) == "\27" then return nil, "only source text can be loaded" end
  return compile(source, name)
end

local function key_before(a, b)
  if type(a) ~= type(b) then return type(a) < type(b) end
  return (type(a) == "number" or type(a) == "string") and a < b
end

-- A message that is built from a map must be the same on every run, or each run would cause a status write.
local function sorted_pairs(subject)
  if type(subject) ~= "table" then error("pairs needs a table, not " .. type(subject), 2) end
  local keys, at = {}, 0
  for key in next, subject do keys[#keys + 1] = key end
  sort(keys, key_before)
  return function()
    repeat at = at + 1 until keys[at] == nil or rawget(subject, keys[at]) ~= nil
    if keys[at] == nil then return nil end
    return keys[at], rawget(subject, keys[at])
  end, subject, nil
end

-- Argo CD's interpreter keeps every digit of a number, where this one keeps 14.
local function exact_tostring(value)
  if type(value) ~= "number" then return tostring(value) end
  if value % 1 == 0 and math.abs(value) < 2 ^ 63 then return format("%.0f", value) end
  for digits = 15, 16 do
    local short = format("%." .. digits .. "g", value)
    if tonumber(short) == value then return short end
  end
  return format("%.17g", value)
end

-- Argo CD's interpreter formats with Go's verbs: %s and %v take a value of any type.
local function lenient_format(pattern, ...)
  local values, count, at = { ... }, select("#", ...), 0
  pattern = string.gsub(pattern, "%%([-+ #%d.]*)(.)", function(flags, verb)
    if verb == "%" then return end
    at = at + 1
    if verb == "s" or verb == "v" or values[at] == nil then
      values[at] = exact_tostring(values[at])
      return "%" .. flags .. "s"
    end
  end)
  return format(pattern, unpack(values, 1, at > count and at or count))
end

local function libraries(open_libs)
  table.getn = table.getn or function(list) return #list end
  local found = { table = table, os = { time = os.time, date = os.date } }
  if open_libs then
    string.dump, string.format, string.gfind = nil, lenient_format, gmatch
    math.mod = math.fmod
    found.os.clock, found.os.difftime = os.clock, os.difftime
    found.string, found.math, found.coroutine, found.debug = string, math, coroutine, { traceback = traceback }
  else
    set_metatable("", nil)
  end
  return found
end

local function confine(open_libs)
  for name in next, G do
    if not BASE[name] then G[name] = nil end
  end
  local loaded, preload = libraries(open_libs), {}
  for name, library in next, loaded do G[name] = library end
  G._VERSION, G.pairs, G.unpack, G.loadstring, G.load = "Lua 5.1", sorted_pairs, unpack, compile_text, compile_text
  G.tostring, G.print = exact_tostring, function() end
  G.package = { loaded = loaded, preload = preload }
  G.require = function(name)
    if loaded[name] == nil and preload[name] then loaded[name] = preload[name](name) or true end
    return loaded[name] or error("module '" .. tostring(name) .. "' not found", 2)
  end
end

local function text_of(value)
  return (type(value) == "string" or type(value) == "number") and value .. "" or ""
end

-- Returns the error, the status and the message.
local function outcome(succeeded, ...)
  local count = select("#", ...)
  local result
  if count > 0 then result = select(count, ...) end
  if not succeeded then return text_of(result) ~= "" and text_of(result) or "the script raised an error" end
  if result == nil then return end
  if type(result) ~= "table" then return "the script must return a table, not a " .. type(result) end
  if next(result) == nil then return end
  local fields = {}
  for key, value in next, result do
    -- Argo CD reads `Status` as `status`.
    if type(key) == "string" and (lower(key) == key or fields[lower(key)] == nil) then fields[lower(key)] = value end
  end
  return nil, text_of(fields.status), text_of(fields.message)
end

return function(source, open_libs, obj)
  confine(open_libs)
  G.obj = obj
  local script, problem = compile_text(source, "=health.lua")
  if not script then return false, problem, nil, nil end
  local failure, status, message = outcome(pcall(script))
  return true, failure, status, message
end
