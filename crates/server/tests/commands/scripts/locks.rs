//! A lock that is made of scripts.

use tidewall_testclient::scripts::eval;
use tidewall_testclient::{Reply, Talk};

use crate::rig::{MILLISECOND, start};

/// A reentrant lock: a hash of its holder's depth. Gives nil, or the time that is left to another holder.
const ACQUIRE: &str = "
    local lock, holder, lease = KEYS[1], ARGV[1], ARGV[2]
    if redis.call('exists', lock) == 1 and redis.call('hexists', lock, holder) == 0 then
        return redis.call('pttl', lock)
    end
    redis.call('hincrby', lock, holder, 1)
    redis.call('pexpire', lock, lease)";
const RENEW: &str =
    "return redis.call('hexists', KEYS[1], ARGV[1]) == 1 and redis.call('pexpire', KEYS[1], ARGV[2]) or 0";
/// Gives the depth that is left, or nil to one who is not the holder. `ARGV[2]` names the command that tells waiters.
const RELEASE: &str = "
    if redis.call('hexists', KEYS[1], ARGV[1]) == 0 then return end
    local depth = redis.call('hincrby', KEYS[1], ARGV[1], -1)
    if depth == 0 then
        redis.call('del', KEYS[1])
        redis.call(ARGV[2], KEYS[2], 'free')
    end
    return depth";

#[test]
fn a_watchdog_keeps_a_lock_until_it_stops() {
    let node = start("");
    let [holder, rival, waiter] = &mut [(); 3].map(|()| node.client());
    assert_eq!(eval(holder, ACQUIRE, "1 lock first 50"), Reply::Nil);
    assert_eq!(eval(holder, RENEW, "1 lock first 60000"), Reply::Int(1));
    node.advance(100 * MILLISECOND);
    assert!(eval(rival, ACQUIRE, "1 lock second 60000").int() > 50);
    assert_eq!(eval(holder, RENEW, "1 lock first 20"), Reply::Int(1));
    node.advance(50 * MILLISECOND);
    assert_eq!(eval(rival, ACQUIRE, "1 lock second 60000"), Reply::Nil);
    assert_eq!(eval(holder, RENEW, "1 lock first 60000"), Reply::Int(0));
    waiter.ask("SUBSCRIBE channel");
    assert_eq!(eval(holder, RELEASE, "2 lock channel first PUBLISH"), Reply::Nil);
    assert_eq!(eval(rival, RELEASE, "2 lock channel second PUBLISH"), Reply::Int(0));
    assert_eq!(waiter.read().items(), ["message", "channel", "free"].map(Reply::bulk));
}
