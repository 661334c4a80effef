use std::convert::Infallible;
use std::fmt::Debug;
use std::net::Ipv4Addr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidewall_shield::{Cache, CacheBuilder, CacheError, CacheKey, TextKey};

use crate::rig::start;

/// A cache whose values show the key that its loader was given.
fn echo<K: CacheKey + Debug>(pattern: &str) -> CacheBuilder<K, String> {
    Cache::builder(pattern, pattern).load(|key| async move { Ok::<_, Infallible>(Some(format!("{key:?}"))) })
}

async fn assert_arrives<K: CacheKey + Debug>(pattern: &str, key: K) {
    assert_eq!(start(echo::<K>(pattern)).get(&key).await.unwrap(), Some(format!("{key:?}")));
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_key_reaches_the_loader_as_it_was() {
    assert_arrives("settings", ()).await;
    assert_arrives("n:{n:int}", i128::MIN).await;
    assert_arrives("{a}-{b}", (-5_i8, -3_i64)).await;
    assert_arrives("page:{url:rest}", "https://example.org/é?a:b".repeat(20)).await;
    assert_arrives("blob:{id}.bin", vec![0_u8, 255]).await;
    assert_arrives("{a}:{b}:{c}", (1_u8, ("x".to_owned(), TextKey(Ipv4Addr::LOCALHOST)))).await;
}

#[tokio::test(start_paused = true)]
async fn a_uuid_placeholder_takes_only_a_uuid_in_lower_case() {
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    assert_arrives("u:{id:uuid}", uuid.to_owned()).await;
    assert_arrives("{id:uuid}-{n:int}", (uuid.to_owned(), 7_u8)).await;
    let users = start(echo::<String>("u:{id:uuid}"));
    for other in [&uuid.to_uppercase(), "sixteen bytes..."] {
        assert!(matches!(users.get(other).await, Err(CacheError::Key { .. })), "{other}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_does_not_fit_is_an_error_even_behind_a_gate() {
    let logins = start(echo::<String>("login:{name}").keys(|| async { Ok::<_, Infallible>([]) }).gate());
    logins.ready().await;
    for name in ["", "a:b", &"x".repeat(17 << 20)] {
        assert!(matches!(logins.get(name).await, Err(CacheError::Key { .. })));
        assert!(matches!(logins.insert(name, &String::new()).await, Err(CacheError::Key { .. })));
        assert!(logins.invalidate(name).await.unwrap_err().to_string().len() < 500);
    }
    logins.insert("bob", &"cached".to_owned()).await.unwrap();
    assert!(logins.invalidate_many(["a:b", "bob"]).await.is_err());
    assert_eq!(logins.get("bob").await.unwrap().unwrap(), "\"bob\"");
}

#[tokio::test(start_paused = true)]
async fn a_key_that_another_cache_of_the_group_takes_is_an_error() {
    let (users, admin) = start((echo::<String>("user:{name}"), echo::<()>("user:admin")));
    assert_eq!(admin.get(&()).await.unwrap().unwrap(), "()");
    assert!(matches!(users.get("admin").await, Err(CacheError::Key { .. })));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_key_is_given_the_value_of_another(
        pattern in prop::sample::select(&["k:{a}-{b}", "{a}--{b}-", "{a}:{b:rest}", "{a}x-x{b}"][..]),
        prefix_len in prop::sample::select(&[0_usize, 0, 92][..]),
        parts in prop::collection::vec(prop::collection::vec(prop::sample::select(&["x", "x", "-", ":"][..]), 0..4), 12),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async {
            let cache = start(echo::<(String, String)>(&("p".repeat(prefix_len) + pattern)));
            for key in parts.iter().flat_map(|a| parts.iter().map(|b| (a.concat(), b.concat()))) {
                let is_plain = |part: &str| !part.is_empty() && !part.contains(['-', ':']);
                match cache.get(&key).await {
                    Ok(value) => assert_eq!(value, Some(format!("{key:?}"))),
                    Err(error) => assert!(!(is_plain(&key.0) && is_plain(&key.1)), "{error}"),
                }
            }
        });
    }
}
