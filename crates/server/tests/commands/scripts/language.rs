//! What scripts do where the installed Redis is too old to compare with, or differs on purpose.

use tidewall_testclient::Talk;
use tidewall_testclient::scripts::check;

use crate::rig::start;

#[test]
fn calls_conversions_and_errors() {
    let node = start("");
    let client = &mut node.client();
    check(
        client,
        "0",
        "return server.call('ping') => +PONG
        return {redis.call('blpop', 'none', 0), redis.call('bzpopmin', 'none', 0)} => [nil, nil]
        error({}) => -ERR unknown error script: ...
        return ( => -ERR Error compiling script (new function): user_script:1: ...
        redis.call('mset', 'a', 0.1, 'b', 1e30) return redis.call('mget', 'a', 'b') => ['0.1', '1e+30']
        redis.setresp(3) return redis.call('info', 'server').verbatim_string.format => 'txt'
        local names = {} for name in pairs(os) do names[#names + 1] = name end return names => ['clock']
        local start = os.clock() while os.clock() - start < 0.002 do end return 1 => 1
        return bit.tohex(65535, -2147483648) => '0000FFFF'
        return {pcall(string.gsub)} => [nil, 'user_script:1: ...
        return {coroutine.resume(coroutine.create(cjson.decode), '')} => [nil, 'user_script:1: Expected value ...",
    );
    client.check("GET a => '0.1'");
}
