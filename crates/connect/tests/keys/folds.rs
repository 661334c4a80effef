//! The text fold is at least as coarse as the databases' own comparisons.

use std::collections::HashMap;

use tidewall_shield::Fold;
use tidewall_testkit::{MariaDb, Postgres};

/// Those that the fold claims, and that the server has, are tried. Each that is left out here is finer than one of these.
const COLLATIONS: [&str; 13] = [
    "utf8mb4_general_ci",
    "utf8mb4_unicode_ci",
    "utf8mb4_unicode_520_ci",
    "utf8mb4_uca1400_ai_ci",
    "utf8mb4_uca1400_as_ci",
    "utf8mb4_0900_ai_ci",
    "utf8mb4_0900_as_ci",
    "utf8mb3_general_ci",
    "utf8mb3_unicode_ci",
    "latin1_swedish_ci",
    "latin1_general_ci",
    "latin1_general_cs",
    "ascii_general_ci",
];
/// Characters that join their neighbours in some collation, or that collations disagree on.
const TRICKY: &str = "aelsuy ?[·ßẞäåæöüÿıİиИи\u{306}\u{301}\u{308}\u{200b}\u{fffd}𝐀😀ᄀ\u{1161}\u{11a8}가각かｶﾞー\u{e01}\u{e32}\u{e33}\u{e40}\u{e4d}\
    \u{e81}\u{eb2}\u{ec0}\u{ecd}\u{627}\u{648}\u{64a}\u{653}\u{654}\u{655}\u{9c7}\u{9be}\u{9d7}\u{b92}\u{bc6}\u{bbe}\u{bd7}\
    \u{cc6}\u{cc2}\u{cd5}\u{dd9}\u{dca}\u{dcf}\u{f71}\u{f72}\u{f74}\u{f80}\u{fb2}\u{fb3}\u{1025}\u{102e}\u{1b05}\u{1b35}";

fn meet(first: &str, second: &str) -> bool {
    let forms = Fold::Text.forms(first.as_bytes());
    Fold::Text.forms(second.as_bytes()).iter().any(|form| forms.contains(form))
}

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02X}")).collect()
}

fn text_of(hex: &str) -> String {
    let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
    String::from_utf8(bytes.collect()).unwrap()
}

/// Every character that has a case, a decomposition or a listed weight, and every pair of the tricky ones.
fn samples() -> Vec<String> {
    let blocks =
        ['\0'..='\u{3500}', '\u{4d00}'..='\u{4f00}', '\u{a000}'..='\u{ad00}', '\u{d700}'..='\u{d7ff}'];
    let blocks = blocks.into_iter().chain(['\u{f900}'..='\u{12000}', '\u{16000}'..='\u{17000}']);
    let blocks = blocks.chain(['\u{1b000}'..='\u{1fbff}', '\u{2f800}'..='\u{2fa1f}']);
    let pairs = TRICKY.chars().flat_map(|first| TRICKY.chars().map(move |second| format!("{first}{second}")));
    blocks.flatten().map(String::from).chain(pairs).chain([String::new()]).collect()
}

/// Spells a weight string with characters that have one weight each, if there are such.
fn respell(weights: &str, width: usize, texts: &HashMap<String, Vec<String>>) -> Option<String> {
    let parts = weights.as_bytes().chunks(width).map(|weight| str::from_utf8(weight).unwrap());
    parts.map(|weight| Some(texts.get(weight)?[0].as_str())).collect()
}

#[test]
fn texts_that_a_collation_takes_for_equal_have_a_form_in_common() {
    let server = MariaDb::start();
    let rows: Vec<_> = samples().iter().map(|text| format!("(X'{}')", hex(text))).collect();
    server.sql(&format!(
        "CREATE TABLE samples (text VARCHAR(2) CHARSET utf8mb4 COLLATE utf8mb4_bin); INSERT INTO samples VALUES {}",
        rows.join(",")
    ));
    let mut tried = 0;
    for collation in COLLATIONS {
        let charset = collation.split('_').next().unwrap();
        let text = format!("CONVERT(text USING {charset}) COLLATE {collation}");
        let utf8 = |text: &str| format!("HEX(CONVERT({text} USING utf8mb4))");
        let cases = [utf8(&format!("LOWER({text})")), utf8(&format!("UPPER({text})"))].join(", ");
        let query = format!(
            "SELECT HEX(text), HEX(WEIGHT_STRING({text})), {cases} FROM samples WHERE {} = HEX(text)",
            utf8(&text)
        );
        let rows = match server.try_sql(&query) {
            Err(error) if error.contains("Unknown collation") => continue,
            rows => rows.unwrap(),
        };
        tried += 1;
        let mut pairs = Vec::new();
        let mut by_weights = HashMap::<_, Vec<_>>::new();
        for row in rows {
            pairs.extend(
                row[2..].iter().filter(|case| **case != row[0]).map(|case| [text_of(&row[0]), text_of(case)]),
            );
            by_weights.entry(row[1].clone()).or_default().push(text_of(&row[0]));
        }
        let width = if charset.starts_with("utf8") { 4 } else { 2 };
        for (weights, texts) in &by_weights {
            pairs.extend(texts[1..].iter().map(|text| [texts[0].clone(), text.clone()]));
            let is_expansion = weights.len() > width && !collation.contains("_as_");
            pairs.extend(
                respell(weights, width, &by_weights)
                    .filter(|_| is_expansion)
                    .map(|text| [texts[0].clone(), text]),
            );
        }
        assert!(pairs.len() > 50, "{collation}");
        pairs.retain(|[first, second]| !meet(first, second));
        assert!(
            pairs.is_empty(),
            "{collation} has {} such as {:?}",
            pairs.len(),
            &pairs[..pairs.len().min(20)]
        );
    }
    assert_eq!(tried, COLLATIONS.len() - 2, "each server lacks the other's newest two");
}

#[test]
fn texts_that_differ_only_in_case_to_postgres_have_a_form_in_common() {
    let server = Postgres::start();
    for collation in ["C", "C.utf8", "und-x-icu", "tr-x-icu", "lt-x-icu", "el-x-icu"] {
        let utf8 = |text: &str| format!("encode(convert_to({text}, 'UTF8'), 'hex')");
        let rows = server.sql(&format!(
            "SELECT {}, {} FROM generate_series(1, 131071) code,
               LATERAL (SELECT chr(code) COLLATE \"{collation}\" AS text WHERE code NOT BETWEEN 55296 AND 57343) texts,
               LATERAL (VALUES (lower(text)), (upper(text))) cases (other)
             WHERE other <> text",
            utf8("text"),
            utf8("other"),
        ));
        assert!(rows.len() >= 52);
        for row in rows {
            assert!(meet(&text_of(&row[0]), &text_of(&row[1])), "{collation}: {row:?}");
        }
    }
}
