//! Key patterns: what they match, what they spell, and when two could tie.

use fastrand::Rng;
use tidewall_shield::{Pattern, PatternError};

fn parts(pattern: &str, key: &str) -> Option<String> {
    let key = pattern.parse::<Pattern>().unwrap().parse(key.as_bytes())?;
    Some(key.parts().map(String::from_utf8_lossy).collect::<Vec<_>>().join("|"))
}

#[test]
fn placeholders_match_as_documented() {
    let cases = [
        ("user:{id}", "user:7", Some("7")),
        ("user:{id}", "user:", None),
        ("user:{id}", "user:7:lock", None),
        ("user:{id}", "User:7", None),
        ("{a}-{b}", "x-y-z", Some("x|y-z")),
        ("{a}.json", "a.b.json", Some("a.b")),
        ("n:{id:int}", "n:0", Some("0")),
        ("n:{id:int}", "n:-70", Some("-70")),
        ("n:{id:int}", "n:007", None),
        ("n:{id:int}", "n:-0", None),
        ("n:{id:int}", "n:+7", None),
        ("n:{id:int}", "n:7abc", None),
        ("{a:int}-{b:int}", "-5--3", Some("-5|-3")),
        ("p:{path:rest}", "p:a:b", Some("a:b")),
        ("p:{path:rest}", "p:", None),
        ("{{{tag}}}:用户", "{x}:用户", Some("x")),
        ("config", "config", Some("")),
        ("config", "configs", None),
    ];
    for (pattern, key, expected) in cases {
        assert_eq!(parts(pattern, key).as_deref(), expected, "{pattern} on {key}");
    }
}

#[test]
fn a_malformed_pattern_says_what_is_wrong() {
    let cases = [
        ("", PatternError::Empty),
        ("user:{id", PatternError::Unclosed),
        ("user:{}", PatternError::BadName(String::new())),
        ("user:{a b}", PatternError::BadName("a b".into())),
        ("user:{id:guid}", PatternError::UnknownKind("guid".into())),
        ("{id}:{id}", PatternError::Repeated("id".into())),
        ("{a}{b}", PatternError::Adjacent("a".into())),
        ("{a:rest}:x", PatternError::RestNotLast("a".into())),
    ];
    for (pattern, error) in cases {
        assert_eq!(pattern.parse::<Pattern>(), Err(error));
    }
}

#[test]
fn patterns_that_share_no_key_or_differ_in_literal_text_do_not_tie() {
    for pair in
        [["user:{id}", "item:{id}"], ["a:{id}", "a:{id}:b"], ["{a:int}:x", "x:{a}"], ["{a}:x", "{a}:y"]]
    {
        let [left, right] = pair.map(|text| text.parse::<Pattern>().unwrap());
        assert!(!left.could_tie_with(&right), "{pair:?}");
    }
}

#[test]
fn a_uuid_is_in_lower_case_and_ends_by_its_length() {
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    assert_eq!(parts("u:{id:uuid}", &format!("u:{uuid}")).as_deref(), Some(uuid));
    assert_eq!(parts("{id:uuid}-{n:int}", &format!("{uuid}-7")), Some(format!("{uuid}|7")));
    for other in [&uuid.to_uppercase(), &uuid.replace('-', ""), &format!("{uuid}0"), &uuid[1..], "count"] {
        assert_eq!(parts("u:{id:uuid}", &format!("u:{other}")), None, "{other}");
        assert_eq!(parts("{id:uuid}-{n:int}", &format!("{other}-7")), None, "{other}");
    }
    let mut key = Vec::new();
    let bytes = 0x123e4567_e89b_12d3_a456_426614174000_u128.to_be_bytes();
    "{id:uuid}:{raw}".parse::<Pattern>().unwrap().spell(&[&bytes, &bytes], &mut key);
    assert_eq!(key, [uuid.as_bytes(), b":", &bytes].concat());
}

#[test]
fn a_uuid_ties_only_with_what_could_match_one() {
    let uuid: Pattern = "u:{id:uuid}".parse().unwrap();
    for (other, ties) in [("u:{x:uuid}", true), ("u:{x}", true), ("u:{x:rest}", true), ("u:{x:int}", false)] {
        let other: Pattern = other.parse().unwrap();
        assert_eq!([uuid.could_tie_with(&other), other.could_tie_with(&uuid)], [ties; 2], "{other}");
    }
}

/// A few bytes that mean something to some placeholder.
const ALPHABET: [u8; 4] = *b"a1:-";

/// Every key of up to five such bytes.
fn short_keys() -> Vec<Vec<u8>> {
    let spell = |len, code: usize| (0..len).map(|index| ALPHABET[code >> (2 * index) & 3]).collect();
    (0..=5).flat_map(|len| (0..1 << (2 * len)).map(move |code| spell(len, code))).collect()
}

/// A valid pattern, and the length of its literal text.
fn random_pattern(rng: &mut Rng) -> (Pattern, usize) {
    loop {
        let mut text = String::new();
        let mut literal = 0;
        for at in 0..rng.usize(1..5) {
            if rng.bool() {
                text.push(char::from(ALPHABET[rng.usize(..4)]));
                literal += 1;
            } else {
                text += &format!("{{p{at}{}}}", ["", ":int", ":rest"][rng.usize(..3)]);
            }
        }
        if let Ok(pattern) = text.parse() {
            return (pattern, literal);
        }
    }
}

#[test]
fn a_matching_key_is_spelled_again_by_its_parts() {
    let mut rng = Rng::with_seed(1);
    let keys = short_keys();
    let mut matched = 0;
    for _ in 0..100 {
        let (pattern, _) = random_pattern(&mut rng);
        for key in &keys {
            let parsed = pattern.parse(key);
            assert_eq!(parsed.is_some(), pattern.matches(key));
            let Some(parsed) = parsed else { continue };
            let parts = parsed.parts().collect::<Vec<_>>();
            let mut spelled = Vec::new();
            pattern.spell(&parts, &mut spelled);
            assert_eq!(&spelled, key, "{pattern}");
            assert!(
                pattern
                    .placeholders()
                    .iter()
                    .zip(parts)
                    .all(|(placeholder, part)| placeholder.kind().accepts(part))
            );
            matched += 1;
        }
    }
    assert!(matched > 1000);
}

#[test]
fn every_real_tie_is_foreseen() {
    let mut rng = Rng::with_seed(2);
    let keys = short_keys();
    let mut ties = 0;
    for _ in 0..1000 {
        let (left, left_len) = random_pattern(&mut rng);
        let (right, right_len) = random_pattern(&mut rng);
        assert_eq!(left.could_tie_with(&right), right.could_tie_with(&left));
        if left_len == right_len && keys.iter().any(|key| left.matches(key) && right.matches(key)) {
            assert!(left.could_tie_with(&right), "{left} and {right}");
            ties += 1;
        }
    }
    assert!(ties > 50);
}

#[test]
fn no_text_makes_the_parser_panic() {
    let mut rng = Rng::with_seed(3);
    let pieces = ["{", "}", ":", "a", "é", "int", "rest"];
    for _ in 0..20_000 {
        let text: String = (0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        assert!(text.parse::<Pattern>().ok().is_none_or(|pattern| pattern.to_string() == text));
    }
}
