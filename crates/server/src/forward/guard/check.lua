-- The body of `new_check` in redis.lua. It gives what runs a command, unless that reaches a source's key.
local number, least = routes:match("^(%d+) (%d+)")
local db, width = tonumber(number), tonumber(least)

-- As `Pattern::matches` does.
local function matches(key, prefix, placeholders)
    local from = #prefix + 1
    if key:sub(1, from - 1) ~= prefix then
        return false
    end
    for kind, suffix in placeholders:gmatch("(.)(.-)\254") do
        local stop = suffix == "" and #key + 1 or key:find(suffix, from + (kind == "u" and 36 or 1), true)
        local text = stop and key:sub(from, stop - 1) or ""
        local fits = kind == "r" and text ~= ""
            or kind == "t" and text:find("^[^:]+$")
            or kind == "i" and (text == "0" or text:find("^%-?[1-9]%d*$"))
            or kind == "u" and text:gsub("[0-9a-f]", "0") == "00000000-0000-0000-0000-000000000000"
        if not fits then
            return false
        end
        from = stop + #suffix
    end
    return from == #key + 1
end

local function source_of(key, number)
    local head = "\255" .. key:sub(1, width)
    local at = #key >= width and routes:find(head, 1, true)
    while at do
        local prefix, its_db, source, placeholders = routes:match("^(.-)\254(%d+)\254(.-)\254([^\255]*)", at + 1)
        if tonumber(its_db) == number and matches(key, prefix, placeholders) then
            return source ~= "" and source
        end
        at = routes:find(head, at + 1, true)
    end
end

-- This and the next give a source, and how the command reaches it.
local function among(words, first, last, number)
    for index = first, last do
        local source = source_of(tostring(words[index]), number)
        if source then
            return source, "'" .. words[index] .. "' is a key"
        end
    end
end

local function reach(name, words)
    if among(words, 2, #words, db) then
        -- It may be only a value. Where Redis will not say, it counts as a key.
        local keys = redis.pcall("command", "getkeys", unpack(words))
        local is_unsure = keys.err and not keys.err:find("no key") and not keys.err:find("Invalid")
        keys = is_unsure and words or keys
        local source, how = among(keys, 1, #keys, db)
        if source then
            return source, how
        end
    end
    if name == "sort" or name == "sort_ro" or name == "keys" or name == "scan" then
        for index = 2, #words do
            local pattern = tostring(words[index]):gsub("%->.*", "")
            local source = pattern:find("*", 1, true)
                and (source_of(pattern:gsub("%*", "1"), db)
                    or source_of(pattern:gsub("%*", "00000000-0000-0000-0000-000000000000"), db))
            if source then
                return source, "'" .. words[index] .. "' names keys"
            end
        end
    elseif name == "move" then
        return among(words, 2, 2, tonumber(words[3]))
    elseif name == "copy" then
        return among(words, 3, 3, tonumber(words[5]) or tonumber(words[6]))
    elseif name == "flushdb" or name == "flushall" then
        local number = name == "flushdb" and db or "%d+"
        return routes:match("\255[^\254]*\254" .. number .. "\254([^\254]+)"), name:upper() .. " covers keys"
    end
end

return function(...)
    local words = { ... }
    local name = tostring(words[1]):lower()
    local source, how = reach(name, words)
    if source then
        return {
            err = "ERR " .. how .. " of source '" .. source .. "', which a script in the shared Redis cannot "
                .. "reach; declare such keys, in a script of their own",
        }
    end
    local reply = redis.pcall(...)
    if name == "select" and reply.ok then
        db = tonumber(words[2])
    end
    return reply
end
