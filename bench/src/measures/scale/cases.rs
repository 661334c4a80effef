//! The kinds of input, as [templates](super::template).

pub struct Case {
    pub name: &'static str,
    pub usual: usize,
    /// Sent first. It counts for memory, but not for time.
    pub before: &'static str,
    pub timed: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Alone,
    /// The size is a number of connections, each of which sends `before`. All of it is timed.
    Connections,
    /// `item:{id}` is an SQLite table.
    Source,
    /// The size is a number of sources, from `item0:{id}` on.
    Sources,
    /// As `Source`, on a node that shares a Redis.
    Fleet,
}

pub const GROUPS: &[(Setting, &[Case])] = &[
    (Setting::Alone, REQUESTS),
    (Setting::Alone, KEYSPACE),
    (Setting::Alone, COLLECTIONS),
    (Setting::Alone, SCRIPTS),
    (Setting::Alone, EVENTS),
    (Setting::Connections, CONNECTIONS),
    (Setting::Source, SOURCE),
    (Setting::Sources, SOURCES),
    (Setting::Fleet, FLEET),
];

const fn case(name: &'static str, usual: usize, before: &'static str, timed: &'static str) -> Case {
    Case { name, usual, before, timed }
}

const KEYS: &str = "MSET<< k# v>>";
const HASH: &str = "HSET h<< f# v>>";
const LIST: &str = "RPUSH l<< #>>";
const SETS: &str = "SADD a<< m#>>\nSADD b<< m#0>>";
const SORTED_SETS: &str = "ZADD a<< # m#>>\nZADD b<< # m#0>>";
const MANY_SETS: &str = "<<SADD s# common m#\n>>";

#[rustfmt::skip]
const REQUESTS: &[Case] = &[
    case("bytes of a value: SET, GET", 100_000, "", "SET k <<x>>\nGET k"),
    case("bytes of a value: bit commands", 100_000, "SET k <<x>>", "BITCOUNT k\nBITPOS k 0\nBITOP XOR d k k"),
    case("bytes of a value: DUMP, COPY", 100_000, "SET k <<x>>", "DUMP k\nCOPY k d"),
    case("bytes of a key", 10_000, "", "SET <<k>> v\nGET <<k>>\nDEL <<k>>"),
    case("APPENDs to one string", 10_000, "", "<<APPEND k 0123456789\n>>"),
    case("SETBITs along one string", 10_000, "", "<<SETBIT k 1#0 1\n>>"),
    case("arguments of MSET", 10_000, "", KEYS),
    case("arguments of MGET, EXISTS, DEL", 10_000, KEYS, "MGET<< k#>>\nEXISTS<< k#>>\nDEL<< k#>>"),
    case("arguments of BITFIELD", 1000, "", "BITFIELD k<< INCRBY u8 1#0 1>>"),
    case("commands in a pipeline", 10_000, "", "<<SET k# v EX 100\nGET k#\n>>"),
    case("commands in MULTI", 10_000, "", "MULTI\n<<SET k# v\n>>EXEC"),
    case("keys in WATCH", 1000, "", "WATCH<< k#>>\nMULTI\nEXEC"),
    case("keys in BLPOP", 1000, "", "BLPOP<< k#>> 0.001"),
    case("rules of a user", 500, "", "ACL SETUSER u reset<< ~k#>>"),
    case("users", 100, "", "<<ACL SETUSER u# on +get\n>>ACL LIST\nACL DELUSER<< u#>>"),
];

#[rustfmt::skip]
const KEYSPACE: &[Case] = &[
    case("keys: KEYS, SCAN", 10_000, KEYS, "KEYS *\nSCAN 0 COUNT $N"),
    case("keys: RANDOMKEY for each", 10_000, KEYS, "<<RANDOMKEY\n>>"),
    case("keys: FLUSHALL", 10_000, KEYS, "FLUSHALL SYNC"),
    case("keys: eviction", 10_000, "CONFIG SET maxmemory $N00 maxmemory-policy allkeys-lru", "<<MSET a# $N b# $N c# $N d# $N\n>>"),
    case("keys in a snapshot: save", 10_000, KEYS, "SAVE"),
    case("keys in a snapshot: load", 10_000, "MSET<< k# v>>\nSAVE", "DEBUG RELOAD NOSAVE"),
    case("members in a snapshot", 10_000, "HSET h<< f# v>>\nRPUSH l<< #>>\nSADD s<< m#>>\nZADD z<< # m#>>", "DEBUG RELOAD"),
    case("glob: stars, and bytes of the key", 1000, "SET <<aa>> v", "KEYS <<a*>>b"),
    case("glob: bytes of the key", 10_000, "SET <<a>> v", "KEYS *aaaaaaab"),
    case("glob: bytes of the pattern", 10_000, "SET aaaaaaaa v", "KEYS *[<<b>>]"),
];

#[rustfmt::skip]
const COLLECTIONS: &[Case] = &[
    case("hash: HSET", 10_000, "", HASH),
    case("hash: HGETALL, HSCAN, HRANDFIELD", 10_000, HASH, "HGETALL h\nHSCAN h 0 COUNT $N\nHRANDFIELD h $N"),
    case("hash: HMGET, HDEL", 10_000, HASH, "HMGET h<< f#>>\nHDEL h<< f#>>"),
    case("hash: COPY, DUMP, DEL", 10_000, HASH, "COPY h d\nDUMP h\nDEL h d"),
    case("list: RPUSH, LPUSH", 10_000, "", "RPUSH l<< #>>\nLPUSH l<< #>>"),
    case("list: LRANGE, LPOS, LINSERT", 10_000, LIST, "LRANGE l 0 -1\nLPOS l x\nLINSERT l BEFORE x y"),
    case("list: LREM", 10_000, "RPUSH l<< # x>>", "LREM l 0 x"),
    case("list: LPOP of each", 10_000, LIST, "<<LPOP l\n>>"),
    case("list: LTRIM, RPOP", 10_000, "RPUSH l<< # #>>", "LTRIM l $N -1\nRPOP l $N"),
    case("list: SORT", 10_000, LIST, "SORT l\nSORT l ALPHA STORE d"),
    case("set: SADD", 10_000, "", "SADD a<< m#>>\nSADD b<< #>>"),
    case("set: SMEMBERS, SSCAN, SRANDMEMBER", 10_000, SETS, "SMEMBERS a\nSSCAN a 0 COUNT $N\nSRANDMEMBER a -$N"),
    case("set: SREM, SPOP", 10_000, SETS, "SREM a<< m#>>\nSPOP b $N"),
    case("set: SUNION, SINTER, SDIFF", 10_000, SETS, "SUNIONSTORE d a b\nSINTER a b\nSDIFF a b"),
    case("sets in SUNION, SINTER, SDIFF", 1000, MANY_SETS, "SUNION<< s#>>\nSINTER<< s#>>\nSDIFF<< s#>>"),
    case("sets, and members of SDIFF's first", 1000, "SADD a<< x#>>\n<<SADD s# m#\n>>", "SDIFF a<< s#>>"),
    case("sorted set: ZADD", 10_000, "", "ZADD a<< # m#>>"),
    case("sorted set: ZRANGE, ZSCAN, ZRANDMEMBER", 10_000, SORTED_SETS, "ZRANGE a 0 -1 WITHSCORES\nZSCAN a 0 COUNT $N\nZRANDMEMBER a $N"),
    case("sorted set: ZRANK of each", 10_000, SORTED_SETS, "<<ZRANK a m#\n>>"),
    case("sorted set: ZREM", 10_000, SORTED_SETS, "ZREM a<< m#>>"),
    case("sorted set: ZPOPMIN, ZREMRANGEBYRANK", 10_000, SORTED_SETS, "ZPOPMIN a $N\nZREMRANGEBYRANK b 1 -2"),
    case("sorted set: ZUNION, ZINTER, ZDIFF", 10_000, SORTED_SETS, "ZUNIONSTORE d 2 a b\nZINTER 2 a b\nZDIFF 2 a b"),
    case("sets in ZUNION, ZINTER, ZDIFF", 1000, MANY_SETS, "ZUNION $N<< s#>>\nZINTER $N<< s#>>\nZDIFF $N<< s#>>"),
    case("sets, and members of ZDIFF's first", 1000, "ZADD a0<< # x#>>\n<<ZADD a# 1 m#\n>>", "ZDIFF $N<< a#>>"),
    case("HyperLogLog: PFADD", 10_000, "", "PFADD p<< m#>>"),
    case("HyperLogLogs in PFCOUNT, PFMERGE", 100, "<<PFADD p# m#\n>>", "PFCOUNT<< p#>>\nPFMERGE d<< p#>>"),
    case("Bloom filter: BF.MADD, BF.MEXISTS", 10_000, "", "BF.MADD b<< m#>>\nBF.MEXISTS b<< x#>>"),
];

#[rustfmt::skip]
const SCRIPTS: &[Case] = &[
    case("script: statements", 1000, "", "EVAL `local a = 0 <<a = a + # >> return a` 0"),
    case("script: constants", 1000, "", "EVAL `return {<<'c#',>>}` 0"),
    case("script: keys and arguments", 10_000, "", "EVAL `return {KEYS, ARGV}` $N<< k#>><< a#>>"),
    case("script: calls", 10_000, "", "EVAL `for i = 1, $N do redis.call('SET', i, i) end` 0"),
    case("script: reply of a call", 10_000, LIST, "EVAL `return redis.call('LRANGE', 'l', 0, -1)` 0"),
    case("script: JSON array", 10_000, "", "EVAL `return cjson.encode(cjson.decode(ARGV[1]))` 0 [<<#,\"#\",>>0]"),
    case("script: JSON object", 10_000, "", "EVAL `return cjson.encode(cjson.decode(ARGV[1]))` 0 {<<\"k#\":[#],>>\"z\":0}"),
    case("script: JSON nesting", 90, "", "EVAL `for i = 1, 20 do cjson.encode(cjson.decode(ARGV[1])) end` 0 <<[>>0<<]>>"),
    case("script: MessagePack", 10_000, "", "EVAL `return cmsgpack.unpack(cmsgpack.pack(ARGV))` 0<< a#>>"),
    case("script: table.concat, gsub, sort", 10_000, "", "EVAL `table.sort(ARGV) return (table.concat(ARGV):gsub('a', 'bb'))` 0<< a#>>"),
    case("scripts in the cache", 1000, "", "<<EVAL `return #` 0\n>>"),
];

#[rustfmt::skip]
const EVENTS: &[Case] = &[
    case("channels of a client", 1000, "", "SUBSCRIBE<< c#>>\nUNSUBSCRIBE"),
    case("patterns of a client", 1000, "", "PSUBSCRIBE<< c#*>>\nPUNSUBSCRIBE"),
    case("channels, each published to", 1000, "HELLO 3\nSUBSCRIBE<< c#>>", "<<PUBLISH c# m\n>>"),
    case("patterns that a message passes", 1000, "HELLO 3\nPSUBSCRIBE<< c#*>>", "PUBLISH c1 m\nPUBLISH x m"),
    case("tracked keys", 10_000, "HELLO 3\nCLIENT TRACKING ON", "MGET<< k#>>\nMSET<< k# v>>"),
];

#[rustfmt::skip]
const CONNECTIONS: &[Case] = &[
    case("connections", 400, "PING", "CLIENT LIST"),
    case("connections on one channel", 400, "SUBSCRIBE c", "PUBLISH c m"),
    case("connections blocked on one list", 400, "BLPOP l 0", LIST),
    case("connections that watch one key", 400, "WATCH k", "SET k v"),
];

#[rustfmt::skip]
const SOURCE: &[Case] = &[
    case("cold keys in MGET", 2000, "", "MGET<< item:#>>"),
    case("cold keys in a pipeline", 2000, "", "<<GET item:#\n>>"),
    case("cold keys in MULTI", 2000, "", "MULTI\n<<GET item:#\n>>EXEC"),
    case("cold keys of a script", 2000, "", "EVAL `for _, key in ipairs(KEYS) do redis.call('GET', key) end` $N<< item:#>>"),
    case("keys without a row", 2000, "", "MGET<< item:-1#>>"),
];

#[rustfmt::skip]
const SOURCES: &[Case] = &[
    case("sources: a load from each", 50, "", "<<GET item#:1\n>>"),
    case("sources: a hit on each", 50, "<<GET item#:1\n>>", "<<GET item#:1\n>>"),
    case("sources: TW.SOURCES, INFO", 50, "", "TW.SOURCES\nINFO"),
    case("sources: TW.RELOAD", 50, "", "TW.RELOAD"),
];

#[rustfmt::skip]
const FLEET: &[Case] = &[
    case("fleet: bytes of a forwarded value", 100_000, "", "SET k <<x>>\nGET k"),
    case("fleet: forwarded pipeline", 5000, "", "<<SET k# v\n>>"),
    case("fleet: forwarded MULTI", 5000, "", "MULTI\n<<SET k# v\n>>EXEC"),
    case("fleet: forwarded reply", 10_000, LIST, "LRANGE l 0 -1"),
    case("fleet: forwarded channels", 1000, "", "SUBSCRIBE<< c#>>\nUNSUBSCRIBE"),
    case("fleet: MGET of both kinds of key", 500, "", "MGET<< k# item:#>>"),
    case("fleet: DEL of a source's keys", 1000, "", "DEL<< item:#>>"),
];
