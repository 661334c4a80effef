use std::collections::HashMap;
use std::convert::Infallible;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidewall_shield::{Cache, CacheError, Raw, Served};

use crate::rig::{Table, ms, pass, start};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    id: u64,
    nickname: Option<String>,
}

#[tokio::test(start_paused = true)]
async fn a_typed_value_is_kept_as_plain_json() {
    let load = |id| async move { Ok::<_, Infallible>(Some(User { id, nickname: None })) };
    let users = start(Cache::builder("user", "user:{id}").load(load));
    assert_eq!(users.get(&7).await.unwrap(), Some(User { id: 7, nickname: None }));
    assert_eq!(users.raw().get(&7).await.unwrap(), Some(r#"{"id":7,"nickname":null}"#.into()));
}

#[tokio::test(start_paused = true)]
async fn raw_bytes_of_any_length_come_back_as_they_were() {
    let bytes = |len: usize| Vec::from_iter((0..len).map(|index| index as u8));
    let load = move |len| async move { Ok::<_, Infallible>(Some(Raw::from(bytes(len)))) };
    let blobs = start(Cache::builder("blob", "blob:{len}").load(load));
    for len in [0, 1, 112, 113, 16_000, 100_000] {
        for served in [Served::Loaded, Served::Hit] {
            let answer = blobs.lookup(&len).await.unwrap();
            assert_eq!((answer.value.map(Bytes::from), answer.served), (Some(bytes(len).into()), served));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn bytes_of_another_shape_are_an_error_that_names_the_key() {
    let names = start(Table::of(0).single("name"));
    names.raw().insert(&1, &"42".into()).await.unwrap();
    let error = names.get(&1).await.unwrap_err();
    assert!(matches!(error, CacheError::Decode { .. }));
    assert!(error.to_string().starts_with("the value of \"name:1\" cannot be decoded: invalid type"));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_json_cannot_hold_fails_its_key_and_not_the_origin() {
    let load = |_: u8| async { Ok::<_, Infallible>(Some(HashMap::from([((1_u8, 2_u8), 3_u8)]))) };
    let pairs = start(Cache::builder("pairs", "pairs:{id}").load(load));
    assert!(pairs.get(&1).await.unwrap_err().to_string().contains("cannot be encoded: key must be a string"));
    assert_eq!(pairs.origin_status().failures, 0);
}

#[tokio::test(start_paused = true)]
async fn floats_come_back_to_the_last_bit() {
    let float = |seed| fastrand::Rng::with_seed(seed).f64() * 1e-9;
    let load = move |seed: u64| async move { Ok::<_, Infallible>(Some(float(seed))) };
    let floats = start(Cache::builder("float", "float:{seed}").load(load));
    for seed in 0..200 {
        assert_eq!(floats.get(&seed).await.unwrap(), Some(float(seed)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_float_that_json_cannot_hold_is_an_error_and_never_none() {
    type Readings = HashMap<String, Vec<(u8, Option<f64>)>>;
    let readings = |reading| Readings::from([("north".into(), vec![(1, None), (2, Some(reading))])]);
    let load =
        move |divisor: u8| async move { Ok::<_, Infallible>(Some(readings(1.0 / f64::from(divisor)))) };
    let cache = start(Cache::builder("readings", "readings:{divisor}").load(load));
    assert_eq!(cache.get(&2).await.unwrap(), Some(readings(0.5)));
    assert!(cache.get(&0).await.unwrap_err().to_string().contains("JSON cannot hold inf"));
    assert!(matches!(cache.insert(&2, &readings(f64::NAN)).await, Err(CacheError::Encode { .. })));
}

/// It takes real time, since there is no compactor under a paused clock.
#[tokio::test]
async fn values_come_back_as_they_were_once_they_are_coded() {
    const USERS: u64 = 4000;
    // Some are short enough for a `Raw` to hold them inline.
    let user = |id| User { id, nickname: Some("the quick brown fox ".repeat(1 + id as usize % 16)) };
    let load = move |id| async move { Ok::<_, Infallible>(Some(user(id))) };
    let users = Cache::builder("user", "user:{id}").load(load).start().unwrap();
    let mut json_bytes = 0;
    for id in 0..USERS {
        json_bytes += users.raw().get(&id).await.unwrap().unwrap().len();
    }
    let is_coded = async {
        while users.status().memory > json_bytes {
            pass(20).await;
        }
    };
    tokio::time::timeout(ms(60_000), is_coded).await.expect("the values were coded");
    for id in 0..USERS {
        let answer = users.lookup(&id).await.unwrap();
        assert_eq!((answer.value, answer.served), (Some(user(id)), Served::Hit));
    }
}
