-- Turns Luau's globals into Lua 5.1's, and returns the functions that handle a script's error.

local native = ...
local error, type, tostring, xpcall = error, type, tostring, xpcall
local find, gmatch, gsub, match = string.find, string.gmatch, string.gsub, string.match
local format, sub, concat, move, info = string.format, string.sub, table.concat, table.move, debug.info

local function keep(library, names)
    local kept = {}
    for name in gmatch(names, "%S+") do
        kept[name] = true
    end
    for name in pairs(library) do
        if not kept[name] then
            library[name] = nil
        end
    end
end

keep(string, "byte char find format gmatch gsub len lower match rep reverse sub upper")
keep(table, "concat foreach foreachi getn insert maxn remove sort")
keep(os, "clock")
keep(coroutine, "create resume running status wrap yield")
keep(math, [[abs acos asin atan atan2 ceil cos cosh deg exp floor fmod frexp huge ldexp log log10 max min modf pi
    pow rad sin sinh sqrt tan tanh]])
keep(_G, [[_G assert collectgarbage coroutine error gcinfo getmetatable ipairs math next os pairs rawequal rawget
    rawset select setmetatable string table tonumber type unpack]])

_G._VERSION = "Lua 5.1"
_G.loadstring = native.loadstring
math.mod, math.random, math.randomseed = math.fmod, native.random, native.randomseed

-- Errors

-- The innermost place in the script's own code.
local function place()
    for level = 2, 200 do
        local source, line, running = info(level, "slf")
        if source ~= "[C]" and source ~= "sandbox" then
            return source, line, running
        end
    end
end

-- Luau does not say which field was nil when it was called. The libraries that lack what a script may expect note it.
local missing_name, missing_line, missing_in
setmetatable(os, {
    __index = function(_, name)
        local _, line, running = place()
        missing_name, missing_line, missing_in = name, line, running
    end,
})

local function name_missing_field(problem)
    local _, line, running = place()
    if type(missing_name) == "string" and running == missing_in and line == missing_line then
        return sub(problem, 1, -12) .. "field '" .. missing_name .. "' (a nil value)"
    end
    return problem
end

-- An error as 5.1 would have raised it: a string that names a line of the script.
local function explain(problem)
    local text = type(problem) == "userdata" and native.message(problem)
        or type(problem) == "string" and match(problem, "^sandbox:%d+: (.*)")
    if text then
        local source, line = place()
        problem = source and text ~= "not enough memory" and source .. ":" .. line .. ": " .. text or text
    end
    if type(problem) == "string" and sub(problem, -34) == "attempt to modify a readonly table" then
        return sub(problem, 1, -35) .. "Attempt to modify a readonly table"
    elseif type(problem) == "string" and sub(problem, -27) == "attempt to call a nil value" then
        return name_missing_field(problem)
    end
    return problem
end

-- As on Redis, pcall gives the text of an error table.
local function explain_as_text(problem)
    local text = type(problem) == "table" and rawget(problem, "err")
    return type(text) == "string" and text or explain(problem)
end

function _G.pcall(callee, ...)
    return xpcall(callee, explain_as_text, ...)
end

function _G.xpcall(callee, handler)
    return xpcall(callee, function(problem)
        return handler(explain(problem))
    end)
end

local function resumed(ok, ...)
    if ok then
        return ok, ...
    end
    return ok, explain((...))
end

local resume = coroutine.resume
function coroutine.resume(...)
    return resumed(resume(...))
end

setmetatable(_G, {
    __index = function(_, name)
        error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'")
    end,
})

-- What Luau lacks or does otherwise

-- Spells the numbers that Luau would spell otherwise, and leaves other values alone.
local function spelt(value)
    if type(value) == "number" and (value % 1 ~= 0 or value >= 1e14 or value <= -1e14) then
        return native.number_text(value)
    end
    return value
end
_G.__operand = spelt

function _G.__arguments(...)
    return { n = select("#", ...), ... }
end

function _G.tostring(value)
    return tostring(spelt(value))
end

function table.concat(list, ...)
    local copy
    for index = 1, type(list) == "table" and #list or 0 do
        local item = rawget(list, index)
        if type(item) == "number" then
            copy = copy or move(list, 1, #list, 1, {})
            copy[index] = spelt(item)
        end
    end
    return concat(copy or list, ...)
end

function string.format(layout, ...)
    if type(layout) ~= "string" or not find(layout, "%%[-%d.]*[sq]") then
        return format(spelt(layout), ...)
    end
    local values, index = { ... }, 0
    for conversion in gmatch(layout, "%%[-+ #%d.]*(.)") do
        index = conversion == "%" and index or index + 1
        if conversion == "s" or conversion == "q" then
            values[index] = spelt(values[index])
        end
    end
    return format(layout, unpack(values, 1, select("#", ...)))
end

-- In a replacement, 5.1 drops a `%` that escapes an ordinary character. One at the end escapes the C string's zero.
local function unescape(character)
    return character == "" and "\0" or not find(character, "[%d%%]") and character
end

local function replace(text, pattern, replacement, most)
    local given = replacement
    if type(given) == "string" then
        replacement = (find(given, "%%%D") or sub(given, -1) == "%") and gsub(given, "%%(.?)", unescape) or given
    elseif type(given) == "function" then
        replacement = function(...)
            return spelt((given(...)))
        end
    elseif type(given) == "table" then
        replacement = function(key)
            return spelt(given[key])
        end
    end
    return gsub(text, pattern, spelt(replacement), most)
end

function _G.load(read)
    local pieces = {}
    for piece in read do
        if piece == "" then
            break
        end
        pieces[#pieces + 1] = piece
    end
    return native.loadstring(concat(pieces))
end

-- Tuning the collector would outlast the run.
local collect = collectgarbage
function _G.collectgarbage(action)
    if action == "count" then
        return collect("count")
    elseif action == nil or action == "collect" or action == "step" then
        collect("collect")
    end
    return action == "step" or 0
end

-- Work that Luau would not interrupt

local sort = table.sort
local function less(left, right)
    return left < right
end

function table.sort(list, before)
    sort(list, before or less)
end

local SHORT_PATTERN, MOST_COMPARISONS = 32, 2 ^ 30

-- One repetition of a set compares each byte of the text with each byte of the set.
local function check_cost(text, pattern)
    if #text * #pattern > MOST_COMPARISONS and find(pattern, "[", 1, true) then
        error("pattern too complex")
    end
end

for name, search in pairs({ gmatch = gmatch, gsub = replace, match = match }) do
    string[name] = function(text, pattern, ...)
        if type(text) ~= "string" or type(pattern) ~= "string" then
            text, pattern = spelt(text), spelt(pattern)
        elseif #pattern > SHORT_PATTERN then
            check_cost(text, pattern)
        end
        return search(text, pattern, ...)
    end
end
string.gfind = string.gmatch

function string.find(text, pattern, from, plain)
    if type(text) ~= "string" or type(pattern) ~= "string" then
        text, pattern = spelt(text), spelt(pattern)
    elseif #pattern > SHORT_PATTERN then
        if plain or not find(pattern, "[%^%$%*%+%?%.%(%[%%%-]") then
            return native.find(text, pattern, from)
        end
        check_cost(text, pattern)
    end
    return find(text, pattern, from, plain)
end

-- The other functions that may be given a number for their text. A method never is, so methods keep Luau's own.

local methods = {}
for name, method in pairs(string) do
    methods[name] = method
end
getmetatable("").__index = methods

for name in gmatch("byte len lower rep reverse sub upper", "%S+") do
    local method = methods[name]
    string[name] = function(text, ...)
        return method(spelt(text), ...)
    end
end

-- The error that ends a script

local source, line
local function locate(problem)
    source, line = place()
    return explain(problem)
end

local function report(problem)
    local place = source and "@" .. source .. ":" .. line
    source, line = nil, nil
    return problem, place
end

return locate, report
