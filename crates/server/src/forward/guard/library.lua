-- Registers each function of a library twice: under its own name for direct clients of Redis, and as a twin that takes
-- the guard's arguments after its own.
local loading = redis
for name in ("log LOG_DEBUG LOG_VERBOSE LOG_NOTICE LOG_WARNING REDIS_VERSION REDIS_VERSION_NUM"):gmatch("%S+") do
    guarded[name] = loading[name]
end

local function entries(callback)
    return function(keys, args)
        enter("0 0", "^$")
        return callback(keys, args)
    end, function(keys, args)
        enter(table.remove(args), table.remove(args))
        return callback(keys, args)
    end
end

function guarded.register_function(name, callback, ...)
    if callback then
        local direct, twin = entries(callback)
        loading.register_function(name, direct, ...)
        return loading.register_function("$TWIN" .. name, twin)
    end
    local options = name
    if not (options and options.callback) then
        return loading.register_function(options)
    end
    name, callback = options.function_name, options.callback
    local direct, twin = entries(callback)
    options.callback = direct
    loading.register_function(options)
    options.function_name, options.callback = "$TWIN" .. name, twin
    loading.register_function(options)
    options.function_name, options.callback = name, callback
end
