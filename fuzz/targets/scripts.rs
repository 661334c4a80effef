//! Lua through EVAL and FCALL: a script's or a library's text, and what the cjson, cmsgpack and struct codecs are given.
//! An input is a digit that picks a script and then its two arguments, split at a bar; or else it is a
//! script, and also a library if it begins with `#!`.

#![no_main]

use tidewall_fuzz::{Caller, ask, start_server, within_runtime};

/// `same` compares values in depth. A script returns `broken` if a round trip loses something.
const SAME: &str = "local function same(a, b)
    if type(a) ~= 'table' or type(b) ~= 'table' then return a == b or a ~= a end
    for k, v in pairs(a) do if type(k) ~= 'table' and not same(v, b[k]) then return false end end
    return true
end ";
const SCRIPTS: [&str; 7] = [
    "local text = cjson.encode(cjson.decode(ARGV[1]))
     return pcall(cjson.decode, text) and text or redis.status_reply('broken')",
    "local value = cmsgpack.unpack(ARGV[1]) return {cmsgpack.pack(value), cjson.encode(value)}",
    "local value = cjson.decode(ARGV[1])
     if ARGV[1]:find('null') or #ARGV[1] > 30 then return value end
     return same(value, cmsgpack.unpack(cmsgpack.pack(value))) or redis.status_reply('broken')",
    "local values = {struct.unpack(ARGV[1], ARGV[2])} return {values, struct.pack(ARGV[1], unpack(values))}",
    "return {struct.pack(ARGV[1], cmsgpack.unpack(ARGV[2])), struct.size(ARGV[1])}",
    "redis.setresp(3) return {cmsgpack.unpack(ARGV[1])}",
    // Each byte picks a library, one of its functions, and then an argument.
    "local loop = {} loop[1] = loop
     local edges = {0, 1, -1, 2, 0.5, 255, 2^31 - 1, -2^31, 2^32, 2^53, -2^63, 1e308, 1/0, 0/0, '', 'a', 'get', ARGV[2],
         ('a'):rep(300), true, {}, {1, 'a', {}}, {[2^31] = 1}, {err = 'a'}, loop, type, cjson.null}
     local libraries, names, args = {string, table, math, bit, cjson, cmsgpack, struct, redis, _G}, {}, {}
     local library = libraries[ARGV[1]:byte(1) % #libraries + 1]
     for name in pairs(library) do names[#names + 1] = name end
     table.sort(names)
     for at = 3, #ARGV[1] do args[at - 2] = edges[ARGV[1]:byte(at) % (#edges + 1)] end
     return {library[names[ARGV[1]:byte(2) % #names + 1]](unpack(args, 1, #ARGV[1] - 2))}",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| within_runtime(run(data)));

async fn run(data: &[u8]) {
    let server = start_server(false);
    let caller = &mut Caller::connect(&server).unwrap();
    match data {
        [digit @ b'0'..=b'6', rest @ ..] => {
            let script = [SAME, SCRIPTS[usize::from(digit - b'0')]].concat();
            let (first, second) =
                rest.split_at(rest.iter().rposition(|&byte| byte == b'|').unwrap_or(rest.len()));
            let words = [b"EVAL", script.as_bytes(), b"0", first, second.get(1..).unwrap_or_default()];
            assert_ne!(ask(caller, &words).await, b"+broken\r\n");
        }
        library @ [b'#', b'!', ..] => {
            ask(caller, &[b"EVAL", library, b"0"]).await;
            let is_loaded = ask(caller, &[b"FUNCTION", b"LOAD", library]).await.starts_with(b"$");
            assert_eq!(ask(caller, &[b"FUNCTION", b"LIST"]).await != b"*0\r\n", is_loaded);
            for _ in 0..2 {
                ask(caller, &[b"FCALL", b"f", b"1", b"key", b"argument"]).await;
            }
        }
        script => _ = ask(caller, &[b"EVAL", script, b"1", b"key", b"argument"]).await,
    }
    server.shield.store().validate();
}
