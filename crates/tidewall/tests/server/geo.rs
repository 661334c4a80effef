//! Places and searches, compared with Redis.

use fastrand::Rng;

use crate::oracle::{Choices, Oracle};

#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "GEOADD key adding? adding? place place?", "GEOADD key place place place", "GEOADD key point member?",
    "GEOPOS key member? member?", "GEOHASH key member member?", "GEODIST key member member unit? unit?",
    "GEOSEARCH key from by option? option?", "GEOSEARCH key from? by? from? by? option", "ZRANGE key 0 -1 WITHSCORES",
    "GEOSEARCHSTORE key key from by option?", "GEORADIUS key point length unit option? option?",
    "GEORADIUS_RO key point length unit option?", "GEORADIUSBYMEMBER key member length unit option? option?",
    "GEORADIUSBYMEMBER_RO key member length unit option?", "SET c text", "DEL key",
    "GEORADIUS key point length unit STOREDIST far; ZRANGE far 0 -1",
];

/// Each member has places of its own, since Redis leaves the order of equal distances open.
#[rustfmt::skip]
const CHOICES: Choices = &[
    ("key", &["a", "a", "b", "c"]),
    ("adding", &["NX", "XX", "ch"]),
    ("place", &["13.4 52.5 p", "13.41 52.52 q", "-0.13 51.5 q", "179.99 -16.8 r", "-179.98 -16.9 s", "25 85.05 t", "2.3 48.9 p"]),
    ("member", &["p", "q", "r", "s", "t"]),
    ("point", &["13 52", "180 -17", "-155 84", "0 0", "-180 -85.05112878", "181 0", "0 85.06", "x 0", "inf 0"]),
    ("length", &["0", "3", "200", "1500", "50000", "1e300", "inf", "-1", "x"]),
    ("unit", &["km", "km", "KM", "m", "mi", "ft", "yd"]),
    ("from", &["FROMMEMBER member", "FROMLONLAT point"]),
    ("by", &["BYRADIUS length unit", "BYBOX length length unit"]),
    ("option", &["WITHDIST", "WITHHASH", "WITHCOORD", "ASC", "DESC", "COUNT 2", "COUNT 2 ANY", "ANY", "COUNT 0",
        "COUNT 9223372036854775807", "STORE b", "WHAT"]),
];

#[test]
fn commands_get_the_replies_of_redis() {
    Oracle::start_recent().agrees_at_random(TEMPLATES, CHOICES, 30);
}

/// A point up to `spread` degrees from the centre. It wraps at the date line.
fn near(rng: &mut Rng, [longitude, latitude]: [f64; 2], spread: f64) -> String {
    let mut offset = || (2.0 * rng.f64() - 1.0) * spread;
    let longitude = (longitude + offset() + 540.0) % 360.0 - 180.0;
    let latitude =
        std::iter::repeat_with(|| latitude + offset()).find(|latitude| latitude.abs() < 85.05).unwrap();
    format!("{longitude} {latitude}")
}

#[test]
fn searches_of_every_size_find_what_redis_finds_in_its_order() {
    let mut oracle = Oracle::start_recent();
    let centres = [[13.4, 52.5], [180.0, -17.0], [0.0, 0.0], [-100.0, 85.0], [45.0, -67.0]];
    let scales =
        centres.into_iter().flat_map(|centre| [0.001, 0.5, 20.0, 180.0].map(|spread| (centre, spread)));
    for (seed, (centre, spread)) in scales.enumerate() {
        let rng = &mut Rng::with_seed(seed as u64);
        let places: String =
            (0..200).map(|number| format!(" {} {number}", near(rng, centre, spread))).collect();
        let mut script =
            format!("GEOADD g{places}; ZRANGE g 0 -1 WITHSCORES; GEOHASH g 1 2 3; GEODIST g 1 2 ft");
        for _ in 0..40 {
            let from = near(rng, centre, spread);
            let [radius, height] = [(); 2].map(|()| rng.f64().powi(2) * spread * 150.0);
            let options =
                rng.choice(["", "WITHDIST", "COUNT 5", "DESC COUNT 40", "COUNT 7 ANY ASC"]).unwrap();
            script += &format!("; GEOSEARCH g FROMLONLAT {from} BYRADIUS {radius} km {options}");
            script += &format!("; GEOSEARCH g FROMLONLAT {from} BYBOX {radius} {height} mi {options}");
        }
        oracle.agrees_on(&script);
    }
}
