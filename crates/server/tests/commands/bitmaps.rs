//! Bit commands on strings.

use tidewall_testclient::Talk;

use crate::rig::start;

#[test]
fn a_bit_beyond_the_memory_limit_is_refused_and_evicts_nothing() {
    start("--maxmemory 16mb --maxmemory-policy allkeys-lru").client().check(
        "SETBIT kept 1000000 1 => 0
         SETBIT huge 4294967295 1 => -OOM...
         BITFIELD huge SET u8 4000000000 1 => -OOM...
         BITPOS kept 1 => 1000000",
    );
}
