-- For code that may find `redis` by another way than its name: a `_G`, a `loadstring` and a `load` that lead to the
-- guarded one.
globals = { redis = guarded, server = guarded }
globals._G = globals

function globals.loadstring(text, name)
    local head = "local redis, server, _G, loadstring, load = ... return function(...) "
    local chunk, problem = loadstring(head .. text .. "\nend", name or text)
    return chunk and chunk(guarded, guarded, globals, globals.loadstring, globals.load), problem
end

function globals.load(read, name)
    local pieces = {}
    repeat
        local piece = read() or ""
        pieces[#pieces + 1] = piece
    until piece == ""
    return globals.loadstring(table.concat(pieces), name)
end

local enter_redis = enter
function enter(...)
    setmetatable(globals, { __index = _G, __newindex = _G })
    enter_redis(...)
end
