-- Gives the `redis` that a library sees while it loads. Then, and only then, `loading.functions` is a list to add to.

local loading, flag_names = ...
-- By its plain name, the compiler would inline Luau's own.
local tostring = rawget(_G, "tostring")

local is_flag = {}
for _, name in ipairs(flag_names) do
    is_flag[name] = true
end

local function check(value, why)
    return value or error({ err = "ERR " .. why })
end

local function text_of(value)
    return (type(value) == "string" or type(value) == "number") and tostring(value) or nil
end

local function flags_of(list)
    check(
        type(list) == "table",
        "flags argument to redis.register_function must be a table representing function flags"
    )
    local flags = {}
    for _, flag in ipairs(list) do
        flag = (text_of(flag) or ""):lower()
        flags[flag] = check(is_flag[flag], "unknown flag given")
    end
    return flags
end

local function by_name(arguments)
    check(
        type(arguments) == "table",
        "calling redis.register_function with a single argument is only applicable to Lua table "
            .. "(representing named arguments)."
    )
    local entry = { flags = {} }
    for key, value in pairs(arguments) do
        key = check(text_of(key), "named argument key given to redis.register_function is not a string"):lower()
        if key == "function_name" or key == "description" then
            entry[key] = check(text_of(value), key .. " argument given to redis.register_function must be a string")
        elseif key == "callback" then
            check(type(value) == "function", "callback argument given to redis.register_function must be a function")
            entry.callback = value
        else
            check(key == "flags", "unknown argument given to redis.register_function")
            entry.flags = flags_of(value)
        end
    end
    check(entry.function_name, "redis.register_function must get a function name argument")
    check(entry.callback, "redis.register_function must get a callback argument")
    return entry
end

local function by_position(name, callback)
    name = check(text_of(name), "first argument to redis.register_function must be a string")
    check(type(callback) == "function", "second argument to redis.register_function must be a function")
    return { function_name = name, callback = callback, flags = {} }
end

local api = setmetatable({}, getmetatable(_G))
for name, value in pairs(redis) do
    if name == "log" or name:find("^LOG_") or name:find("^REDIS_VERSION") then
        api[name] = value
    end
end

function api.register_function(...)
    local functions = check(loading.functions, "redis.register_function can only be called on FUNCTION LOAD command")
    local count = select("#", ...)
    check(count == 1 or count == 2, "wrong number of arguments to redis.register_function")
    local entry = (count == 1 and by_name or by_position)(...)
    check(entry.function_name:find("^[%w_]+$"), loading.bad_name)
    -- FCALL ignores case, so two names that differ only in it could not both be called.
    local name = entry.function_name:lower()
    check(not functions[name], "Function already exists in the library")
    functions[name] = true
    functions[#functions + 1] = entry
end

return api
