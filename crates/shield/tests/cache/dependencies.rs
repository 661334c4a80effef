//! An embedder compiles only what it asked for.

use std::collections::BTreeSet;
use std::process::Command;

const SERVER: [&str; 6] =
    ["axum", "mlua", "tidewall-server", "tidewall-lua", "tidewall-rdb", "tidewall-resp"];
/// Each feature of `tidewall-connect`, with its driver.
const DRIVERS: [(&str, &str); 5] = [
    ("http", "reqwest"),
    ("mysql", "mysql_async"),
    ("postgres", "tokio-postgres"),
    ("redis", "redis"),
    ("sqlite", "rusqlite"),
];

/// Those of the drivers and the server's parts that depending on a package builds.
fn heavy_dependencies(package: &str, flags: &[&str]) -> Vec<&'static str> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--offline", "--locked", "--edges", "normal,build", "--prefix", "none"]);
    let output = cargo.args(["--package", package]).args(flags).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    let built = BTreeSet::from_iter(tree.lines().filter_map(|line| line.split(' ').next()));
    assert!(built.contains("tidewall-store"), "{tree}");
    SERVER.into_iter().chain(DRIVERS.map(|(_, driver)| driver)).filter(|name| built.contains(name)).collect()
}

#[test]
fn the_shield_brings_no_server_and_no_driver() {
    assert_eq!(heavy_dependencies("tidewall-shield", &["--all-features"]), [""; 0]);
}

#[test]
fn each_feature_of_connect_brings_its_own_driver_alone() {
    for (feature, driver) in DRIVERS {
        let flags = ["--no-default-features", "--features", feature];
        assert_eq!(heavy_dependencies("tidewall-connect", &flags), [driver]);
    }
}
