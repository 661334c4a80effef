-- Goes before a script that runs in the shared Redis, on Lua 5.1. It makes a `redis` that refuses the keys of sources.
-- Its lines are joined into one, so a comment must have a line to itself.
function(real, db, routes)
    local SHAPES = {
        text = "^[^:]+$",
        int = "^%-?[1-9]%d*$",
        rest = "^.+$",
        uuid = "^" .. ("xxxxxxxx%-xxxx%-xxxx%-xxxx%-xxxxxxxxxxxx"):gsub("x", "[0-9a-f]") .. "$",
    }

    -- As `Pattern::matches` does.
    local function matches(key, route)
        local from = #route.prefix + 1
        if key:sub(1, from - 1) ~= route.prefix then
            return false
        end
        for _, placeholder in ipairs(route) do
            local kind, suffix = placeholder[1], placeholder[2]
            local stop = suffix == "" and #key + 1 or key:find(suffix, from + (kind == "uuid" and 36 or 1), true)
            local text = stop and key:sub(from, stop - 1) or ""
            if not (text:find(SHAPES[kind]) or kind == "int" and text == "0") then
                return false
            end
            from = stop + #suffix
        end
        return from == #key + 1
    end

    local function first_of_a_source(words)
        for _, word in ipairs(words) do
            for _, route in ipairs(routes) do
                if route.db == db and matches(tostring(word), route) then
                    if route.source then
                        return word, route.source
                    end
                    break
                end
            end
        end
    end

    local function refusal(name, ...)
        if not first_of_a_source({ ... }) then
            return
        end
        -- It may be only a value. Where Redis will not say, it counts as a key.
        local keys = real.pcall("command", "getkeys", name, ...)
        local is_unsure = keys.err and not keys.err:find("no key") and not keys.err:find("Invalid")
        local key, source = first_of_a_source(is_unsure and { ... } or keys)
        return key and {
            err = "ERR '" .. key .. "' is a key of source '" .. source .. "', which a script in the shared Redis "
                .. "cannot reach; give it a script of its own that declares it",
        }
    end

    local function guarded(call, refuse)
        return function(...)
            local problem = refusal(...)
            if problem then
                return refuse(problem)
            end
            local reply, name, number = call(...), ...
            if tostring(name):lower() == "select" and reply.ok then
                db = tonumber(number)
            end
            return reply
        end
    end

    local pcall = guarded(real.pcall, function(problem) return problem end)
    return setmetatable({ call = guarded(real.call, error), pcall = pcall }, { __index = real })
end
