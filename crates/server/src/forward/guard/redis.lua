-- Makes `guarded`, a `redis` that refuses the keys of sources, for code that runs in the shared Redis on Lua 5.1. Each
-- run must call `enter` first. No global is used until then, since a library has none while it loads.
--
-- A script makes all of this anew in each run, so what a usual command does not need is made only when it is needed.
-- The lines of these files are joined into one, so a comment must have a line to itself.
local guarded, globals = {}, nil
-- The first two are as `guard::arguments` gives them.
local heads, routes, check

function guarded.pcall(...)
    local words, type, find = { ... }, type, string.find
    local name = words[1]
    local is_suspect = type(name) ~= "string"
        or find("select sort_ro keys scan move copy flushdb flushall", name:lower(), 1, true)
    for index = 2, #words do
        local kind = type(words[index])
        is_suspect = is_suspect or (kind == "string" or kind == "number") and find(words[index], heads)
    end
    if not is_suspect then
        return redis.pcall(...)
    end
    if not check then
        local function new_check()
            $CHECK
        end
        check = new_check()
    end
    return check(...)
end

local function enter(its_routes, its_heads)
    heads, routes, check = its_heads, its_routes, nil
    setmetatable(guarded, {
        __newindex = redis,
        __index = function(_, name)
            if name ~= "call" then
                return redis[name]
            end
            -- Such as `user_script:3:`. After a tail call, this is all that is known of the caller.
            local _, named_at = pcall(error, "", 3)
            return function(...)
                local reply = guarded.pcall(...)
                if type(reply) ~= "table" or not reply.err then
                    return reply
                end
                -- Redis 6 takes only text.
                if not redis.REDIS_VERSION then
                    error(reply.err, 0)
                end
                -- Redis would put this line's number in the error.
                local _, called_at = pcall(error, "", 3)
                local chunk, line = (called_at .. named_at):match("^(.-):(%d+):")
                local origin = { source = "@" .. chunk, line = line }
                error(setmetatable(reply, { __index = origin, __newindex = function() end }))
            end
        end,
    })
end
