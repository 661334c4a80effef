//! Scripts give the replies that they give on a real Redis. In a script here, `⏎` ends a line.

use fastrand::Rng;
use tidewall_testclient::scripts::eval;

use crate::oracle::Oracle;
use crate::rig::show;

/// Runs each line as a script on both servers, in both protocols.
#[track_caller]
fn assert_agreement(scripts: &str) {
    assert_agreement_with(Oracle::start(), scripts);
}

#[track_caller]
fn assert_agreement_with(mut oracle: Oracle, scripts: &str) {
    let mut differences = Vec::new();
    for protocol in ["2", "3"] {
        oracle
            .clients
            .iter_mut()
            .for_each(|client| _ = client.pipeline([["HELLO", protocol], ["FLUSHALL", "SYNC"]]));
        for script in scripts.trim().lines().map(|line| line.trim().replace('⏎', "\n")) {
            let [ours, theirs] =
                oracle.clients.each_mut().map(|client| eval(client, &script, "2 a b 7 text"));
            if ours != theirs {
                differences.push(format!("{script}\n  gave  {}\n  Redis {}", show(&ours), show(&theirs)));
            }
        }
        assert!(differences.is_empty(), "RESP{protocol}:\n{}", differences.join("\n"));
    }
}

#[test]
fn results_become_replies() {
    assert_agreement(
        r"
        return
        return {KEYS, ARGV, #KEYS}, 2
        return {1, 2.9, -2.9, 'x', true, false, {}, {{3}}, nil, 4}
        return {2^53, -2^63, function() end, cjson.null}
        return {{ok = 'a\r\nb'}, {err = 'WHY not'}, {ok = 1}, {err = false, 5}}
        return {err = 'bare'}
        return {{double = 1.5}, {double = 3}, {double = 1/0}, {double = 'x'}, {big_number = '123'}}
        return {{map = {a = {map = {[1] = true}}}}, {set = {x = false}}, {map = {}}, {set = 1}}
        return {{verbatim_string = {format = 'txt', string = 'hi'}}, {verbatim_string = {format = 'md'}}}
        return setmetatable({}, {__index = function() error('not raw') end})
        redis.setresp(3) return {true, false}
        return {redis.status_reply('a b'), redis.status_reply(1), redis.status_reply()}
        return {redis.error_reply('one'), redis.error_reply('MY two'), redis.error_reply('-MY x\r\n'), redis.error_reply(1)}
        return {redis.sha1hex(''), redis.sha1hex('Pizza & Mandolino'), redis.sha1hex(1/3)}
        return {redis.LOG_DEBUG, redis.LOG_WARNING, redis.REPL_ALL, redis.REPL_NONE, redis.replicate_commands()}
        redis.log(redis.LOG_DEBUG, 'a', 1) redis.set_repl(redis.REPL_ALL) redis.debug('x') return {redis.breakpoint()}
        return {redis.acl_check_cmd('set', 'a', 1)}",
    );
}

#[test]
fn replies_become_values() {
    assert_agreement(
        r"
        return {redis.call('set', KEYS[1], ARGV[1]), redis.call('incr', 'a'), redis.call('mget', 'a', 'b')}
        return {type(redis.call('get', 'b')), redis.call('ping').ok, type(redis.call('incr', 'a'))}
        redis.setresp(3) return {type(redis.call('get', 'b')), redis.call('mget', 'a', 'b', 'a')}
        redis.call('mset', 'n', 2^53, 'm', -1.5, 'z', 1700000000000) return redis.call('mget', 'n', 'm', 'z')
        redis.call('set', 'b', '\0\255\r\n') return redis.call('get', 'b')
        redis.call('set', 'b', string.rep('long', 300000)) return redis.sha1hex(redis.call('mget', 'a', 'b')[2])
        redis.call('hset', 'h', 'f', 'v') return redis.call('hgetall', 'h')
        redis.setresp(3) return {redis.call('hgetall', 'h'), redis.call('hgetall', 'h').map.f}
        redis.call('sadd', 's', 'x') redis.setresp(3) return {redis.call('smembers', 's'), redis.call('smembers', 's').set.x}
        redis.call('zadd', 'y', 1.5, 'x') return redis.call('zrange', 'y', 0, -1, 'withscores')
        redis.setresp(3) return {redis.call('zrange', 'y', 0, -1, 'withscores'), redis.call('zscore', 'y', 'x').double}
        redis.call('select', 1) redis.call('set', 'a', 'other') return redis.call('get', 'a')
        return redis.call('get', 'a')",
    );
}

#[test]
fn errors_have_the_texts_of_redis() {
    assert_agreement(
        r"
        redis.call('set', 'a', 'x')⏎⏎return redis.call('incr', 'a')
        return {redis.pcall('incr', 'a'), redis.pcall('incr', 'a').err, redis.pcall('lpush', 'a', 1)}
        return {pcall(redis.call, 'incr', 'a')}
        return {xpcall(function() redis.call('incr', 'a') end, function(problem) return problem.err end)}
        local function f()⏎ redis.call('nosuch')⏎end⏎f()
        return {redis.pcall(), redis.pcall('get'), redis.pcall('get', {}), redis.pcall('object', 'nosuch')}
        return {redis.pcall('multi'), redis.pcall('eval', 'return', 0), redis.pcall('subscribe', 'c'), redis.pcall('shutdown')}
        return {redis.pcall('watch', 'a'), redis.pcall('hello'), redis.pcall('auth', 'x'), redis.pcall('quit'), redis.pcall('reset')}
        return {redis.pcall('config', 'get', 'port'), redis.pcall('script', 'flush'), redis.pcall('client', 'id'), redis.pcall('save')}
        error('plain')
        error('placeless', 0)
        error()
        error({err = 'MINE why'})
        assert(false, 'asserted')
        return {pcall(error, {1})}
        return unknown
        fresh = 1
        redis = nil
        redis.call = nil
        string.rep = nil
        cjson.null = 1
        getmetatable(_G).__index = {}
        getmetatable('').__index = {}
        return io
        return {pcall(function() return require end)}
        redis.setresp(4)
        redis.setresp()
        redis.sha1hex()
        redis.log(1)
        redis.set_repl(9)
        redis.acl_check_cmd('nosuch')
        #!lua⏎return unknown
        #!lua flags=no-writes,allow-stale⏎return {redis.call('get', 'a'), redis.pcall('del', 'a')}
        #!lua flags=⏎return 1
        #!lua flags=what⏎return 1
        #!lua name=x⏎return 1
        #!perl⏎return 1
        #!lua",
    );
}

#[test]
fn the_language_is_lua_5_1() {
    assert_agreement(
        r"
        return {_VERSION, tostring(1/3), tostring(1e15), tostring(-1e-5), tostring(2^53), tostring(1/0), tostring(12)}
        local n = 0.1 + 0.2 return {'k:' .. n, n * 2 .. '', 1700000000123456 .. ':' .. #ARGV, 1 .. 2}
        return setmetatable({}, {__concat = function(_, other) return type(other) end}) .. 3
        return {table.concat({1/3, 'a', 2}, ','), table.concat({1, 2, 3}, '-', 2), table.concat({})}
        return string.format('%s %d %5.2f %% %x %5s|%-5s|%q %g %i %c %s', 1/3, 3.7, 1/3, 255, 'a', 'b', 'x\n', 1e20, 4, 65, 2^60)
        return {math.mod(7, 3), math.mod(-7, 3), -7 % 3, table.getn({1, 2}), table.maxn({[5] = 1}), unpack({1, 2})}
        local words = {} for word in string.gfind('a b', '%a') do words[#words + 1] = word end return words
        return {loadstring('return 1/3 .. KEYS[1]')(), loadstring('(') == nil, loadstring('\27Lua') == nil}
        local pieces = {'return ', '5'} return load(function() return table.remove(pieces, 1) end)()
        math.randomseed(10) return {tostring(math.random()), math.random(100), math.random(-5, 5)}
        return {tonumber('0x10'), tonumber('z', 36), tonumber(' 5 '), tonumber('5x') == nil, '10' + 1}
        return {'\x41\u0041\z\65\.', #[[a..b]]}
        local t = {3, 1, 2} table.sort(t) local u = {'a', 'b'} table.sort(u, function(a, b) return a > b end) return {t, u}
        local long = string.rep('ab', 40) return {{(long .. '.'):find(long, 1, true)}, {('x' .. long):find(long, -80)}, {long:find(long .. 'c')}}
        return {{('a.b'):find('.', 1, true)}, {('a1'):match('(%a)(%d)')}, {('aaa'):gsub('a', 'b', 2)}}
        return {{('abc'):gsub('b', '%-%%%0%%x')}, {('abc'):gsub('b', 1/3)}, {('abc'):gsub('%w', {a = 1}, 2)}}
        local t = {} local s = 1/3 .. 'b' (table.insert)(t, s) return t
        local next = coroutine.wrap(function() coroutine.yield(redis.call('incr', 'n')) return 9 end) return {next(), next()}
        return coroutine.wrap(function() return {redis.call('set', 'c', 1), redis.call('mget', 'c', 'd'), redis.pcall('incr', 'c')} end)()
        return {type(collectgarbage('count')), collectgarbage(), select('#', ...)}",
    );
}

#[test]
fn a_function_with_dots_has_an_arg_table_unless_it_uses_them() {
    assert_agreement(
        r"
        local function f(first, ...) return {first, arg.n, #arg, unpack(arg)} end return {f(1, 'a', 'b'), f()}
        local function f(...) return arg.n end return f(nil, nil)
        local function f(...) return {type(arg), ...} end return f(1)
        local function f(...) return function() if true then do return arg[1] end end end end return f(7)()
        local function f(...) local function g(...) return ... end return g(arg[2]) end return f(1, 2)
        local arg, select = 5 local function f(...) (table.insert)(arg, 3) return arg end return {f(1), arg}
        local t = {} function t:m(...) for _, v in ipairs(arg) do repeat v = v .. '!' until true return v end end return t:m('x')
        local function f(...) end return arg",
    );
}

#[test]
fn a_number_in_place_of_a_string_has_14_digits() {
    assert_agreement(
        r"
        local n = 1/3 return {string.len(n), string.sub(n, 3), string.upper(n), string.lower(n), string.rep(n, 2), string.reverse(2/3)}
        local n = 2/3 return {string.byte(n, -1), string.match(n, '%d+$'), string.gmatch(n, '%d*$')(), string.format(n), string.find(n, 7)}
        return {string.gsub(2/3, '6', '')}
        return {('ab'):gsub('%a', function(letter) return letter == 'a' and 1/3 end)}
        return {('a=b'):gsub('(%a)=(%a)', {a = 2^60})}
        return {('ab'):gsub('a', '1%'), (('ab'):gsub('a', '1%%'))}
        return {('ab'):gsub('()', function(at) return at / 7 end)}",
    );
}

#[test]
fn os_has_only_its_clock() {
    assert_agreement_with(
        Oracle::start_recent(),
        r"
        local start = os.clock() return {type(start), os.clock() >= start, type(os.time)}
        os.execute('true')
        return⏎ os.getenv('HOME')
        return {pcall(function() redis.register_function() end)}
        os.clock = nil",
    );
}

#[test]
fn cjson_agrees() {
    assert_agreement(
        r#"
        return cjson.encode({1, 1/3, 1e15, -0.5, 0, 'a"/\\\n\1\127\255', true, cjson.null, {}, {a = {}}, {[1.5] = 1}})
        return {cjson.encode({[3] = 1}), cjson.encode(nil), cjson.encode({[0] = 1})}
        return cjson.encode(cjson.decode(' [1e2, -0.25, "\\u00e9\\ud83d\\ude00\\t\\/\255", {"a": [null, false]}, 0x10, +1, 01] '))
        return {cjson.decode('null') == cjson.null, tostring(cjson.decode('-inf')), cjson.decode('"\\u0000"')}
        return cjson.encode({[100] = 1})
        cjson.encode_sparse_array(true) local text = cjson.encode({[100] = 1}) cjson.encode_sparse_array(false) return text
        return {cjson.encode_max_depth(), cjson.encode_number_precision(), cjson.encode_sparse_array()}
        return cjson.encode(1/0)
        return cjson.encode({type})
        return cjson.encode({[true] = 1})
        local t = {} t[1] = t return cjson.encode(t)
        return cjson.decode(string.rep('[', 100000))
        return #cjson.encode(cjson.decode(string.rep('[', 1000) .. string.rep(']', 1000)))
        return {pcall(function() cjson.decode('{') end)}
        return cjson.decode()
        return cjson.decode({})"#,
    );
}

#[test]
fn cjson_reads_any_sequence_of_tokens_as_redis_does() {
    let tokens = [
        "[",
        "[",
        "]",
        "]",
        "{",
        "}",
        "\"k\":",
        ",",
        ",",
        ":",
        " 1 ",
        " -2.5e3 ",
        " - ",
        "true",
        "null",
        "\"a\"",
        "\"\\n\"",
        "\"\\q\"",
        "\"\\ud800\"",
        "\"",
        "?",
    ];
    let rng = &mut Rng::with_seed(1);
    let script = |_| {
        let text: String = (0..rng.usize(..7)).map(|_| tokens[rng.usize(..tokens.len())]).collect();
        format!("return cjson.encode(cjson.decode([==[{text}]==]))\n")
    };
    assert_agreement(&(0..300).map(script).collect::<String>());
}

#[test]
fn cmsgpack_struct_and_bit_agree() {
    assert_agreement(
        r"
        return cmsgpack.pack(0, 127, 128, -32, -33, 65536, -2^31 - 1, 2^53, 0.5, 0.1, 1/0, 'a', true, nil, type)
        return cmsgpack.pack({}, {1, {2}}, {a = 1}, {[2] = 1}, string.rep('x', 32), string.rep('x', 300))
        local t = {} t[1] = t return cmsgpack.pack(t)
        return cjson.encode({cmsgpack.unpack(cmsgpack.pack(-2^40, 2^32, 0.1, 0.5, 'a', {1, {b = false}}))})
        local p = cmsgpack.pack(1, 'two', 3) return {{cmsgpack.unpack_one(p, 0)}, {cmsgpack.unpack_limit(p, 5, 1)}}
        return cmsgpack.unpack('\221\255\255\255\255')
        return cmsgpack.unpack('\193')
        return cmsgpack.unpack_one('a', 2)
        return cmsgpack.unpack_one('a', -1)
        return cmsgpack.pack()
        return struct.pack('>bBhHi3I l<L f d x c2 c0 s', -1, 255, -2, 3, -4, 5, -6, 2^63, 0.5, 0.1, 'abc', 'de', 'f')
        return {struct.pack('!4 b i h d', 1, 2, 3, 4), struct.size('!b d c3 h'), struct.size('i16')}
        return {struct.unpack('>h <I3 b c0 s d', struct.pack('>h <I3 b c0 s d', -2, 70000, 2, 'xy', 'z', 8))}
        return {struct.unpack('B', 'abc', 3)}
        return struct.unpack('i', 'abc')
        return struct.unpack('s', 'abc')
        return struct.unpack('c0', 'abc')
        return struct.unpack('b', 'abc', 0)
        return struct.pack('c4', 'abc')
        return struct.pack('I2147483648', 1)
        return struct.pack('i33', 1)
        return struct.pack('!3', 1)
        return struct.pack('?')
        return struct.size('s')
        return {bit.tobit(2^32 + 1), bit.tobit(2^31), bit.bnot(0), bit.band(7, '3', 6), bit.bor(1, 2), bit.bxor(5, 1), bit.tobit(1.5)}
        return {bit.lshift(1, 31), bit.lshift(1, 33), bit.rshift(-1, 1), bit.arshift(-8, 1), bit.rol(2^31, 1), bit.ror(1, 1), bit.bswap(1)}
        return {bit.tohex(255), bit.tohex(-1, -4), bit.tohex(1, 20), bit.tohex(1, 0)}
        return bit.band(1, {})",
    );
}
