//! The fuzz target's checks, on seeded mutations of its seeds.

use std::fs;
use std::path::Path;

use crate::soundness::check_any;
use crate::summary::{BOTH, schemas};

#[test]
fn any_text_is_refused_or_gets_coherent_rules() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/seeds/analysis");
    let mut seeds: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
        .collect();
    seeds.sort();
    let seeds: Vec<Vec<&str>> = seeds.iter().map(|seed| seed.split_whitespace().collect()).collect();
    let schemas = schemas(BOTH);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..3_000 {
        let mut words = seeds[rng.usize(..seeds.len())].clone();
        for _ in 0..rng.usize(1..3) {
            let donor = &seeds[rng.usize(..seeds.len())];
            let taken = donor.iter().skip(rng.usize(..donor.len())).take(rng.usize(..5));
            let start = rng.usize(..words.len());
            words.splice(start..words.len().min(start + rng.usize(..4)), taken.copied());
        }
        accepted += schemas.iter().filter(|schema| check_any(schema, &words.join(" "))).count();
    }
    assert!(accepted > 200, "only {accepted} mutations got past the parser");
}
