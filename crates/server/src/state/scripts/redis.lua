-- The `redis` library. `request` makes a function that passes its arguments to the running command.

local request, take_reply, version, sha1hex, log, codes = ...
local CALL, CHECK_ACCESS, USE_RESP2, USE_RESP3, STATUS, ERROR = unpack(codes)
local LONGEST_LOGGED = 1024
-- By its plain name, the compiler would inline Luau's own.
local tostring = rawget(_G, "tostring")

local major, minor, patch = version:match("(%d+)%.(%d+)%.(%d+)")
local redis = {
    LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
    REPL_NONE = 0, REPL_AOF = 1, REPL_SLAVE = 2, REPL_REPLICA = 2, REPL_ALL = 3,
    REDIS_VERSION = version, REDIS_VERSION_NUM = major * 0x10000 + minor * 0x100 + patch,
}
_G.redis, _G.server = redis, redis
-- So that the error for calling a field that it lacks names the field.
setmetatable(redis, getmetatable(os))

local function fail(why)
    error({ err = "ERR " .. why })
end

local function whole(answer, kind)
    if kind == STATUS then
        return { ok = answer }
    elseif kind == ERROR then
        return { err = answer }
    end
    return take_reply()
end

local function raising(answer, kind)
    if kind == ERROR then
        error({ err = answer })
    end
    return kind == STATUS and { ok = answer } or take_reply()
end

redis.call = request(CALL, raising)
redis.pcall = request(CALL, whole)
redis.acl_check_cmd = request(CHECK_ACCESS, raising)

local use_resp = { [2] = request(USE_RESP2, whole), [3] = request(USE_RESP3, whole) }

function redis.setresp(...)
    local resp = tonumber((...))
    if select("#", ...) ~= 1 then
        fail("redis.setresp() requires one argument.")
    elseif resp ~= 2 and resp ~= 3 then
        fail("RESP version must be 2 or 3.")
    end
    use_resp[resp]()
end

local function text_of(value)
    return (type(value) == "string" or type(value) == "number") and tostring(value) or nil
end

function redis.sha1hex(...)
    if select("#", ...) ~= 1 then
        fail("wrong number of arguments")
    end
    return sha1hex(text_of((...)) or "")
end

local function reply_maker(make)
    return function(...)
        if select("#", ...) ~= 1 or type((...)) ~= "string" then
            return { err = "ERR wrong number or type of arguments" }
        end
        return make(...)
    end
end

redis.status_reply = reply_maker(function(text)
    return { ok = text }
end)

-- The first word is the error's code, unless it is the only one.
redis.error_reply = reply_maker(function(text)
    text = text:gsub("^%-", ""):match("^.*[^\r\n]") or ""
    return { err = text:find(" ", 1, true) and text or "ERR " .. text }
end)

function redis.log(level, ...)
    level = tonumber(level or false)
    if select("#", ...) == 0 then
        fail("redis.log() requires two arguments or more.")
    elseif not level then
        fail("First argument must be a number (log level).")
    elseif not (level >= redis.LOG_DEBUG and level <= redis.LOG_WARNING) then
        fail("Invalid debug level.")
    end
    local words = {}
    for _, word in pairs({ ... }) do
        words[#words + 1] = text_of(word)
    end
    log(math.floor(level), table.concat(words, " "):sub(1, LONGEST_LOGGED))
end

-- There are no replicas and no debugger, so these only check their arguments.

function redis.set_repl(...)
    local flags = tonumber((...)) or 0
    if select("#", ...) ~= 1 then
        fail("redis.set_repl() requires one argument.")
    elseif flags < redis.REPL_NONE or flags > redis.REPL_ALL then
        fail("Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.")
    end
end

function redis.replicate_commands()
    return true
end

function redis.breakpoint()
    return false
end

function redis.debug() end
