//! Sources' key patterns, and the globs of KEYS. An input is two patterns and a key, on a line each.

#![no_main]

use tidewall_shield::Pattern;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [first, second, key] = data.splitn(3, |&byte| byte == b'\n').collect::<Vec<_>>()[..] else { return };
    check_glob(first, key);
    let pattern = |text| str::from_utf8(text).ok()?.parse::<Pattern>().ok();
    let Some((first, second)) = pattern(first).zip(pattern(second)) else { return };
    assert_eq!(first.to_string().parse().as_ref(), Ok(&first));
    assert_eq!(first.could_tie_with(&second), second.could_tie_with(&first));

    // A key that is built from a pattern is far likelier to match it.
    let parts = key.split(|&byte| byte == b',').collect::<Vec<_>>();
    let mut built = Vec::new();
    first.spell(&parts, &mut built);
    for key in [key, &built] {
        if let Some((one, other)) = literal_len(&first, key).zip(literal_len(&second, key)) {
            assert_eq!(first.could_tie_with(&second), one == other);
        }
    }
});

/// How much of a matching key is literal text. Its parts must build it again.
fn literal_len(pattern: &Pattern, key: &[u8]) -> Option<usize> {
    let parsed = pattern.parse(key);
    assert_eq!(parsed.is_some(), pattern.matches(key));
    let parts = parsed.as_ref()?.parts().collect::<Vec<_>>();
    let mut built = Vec::new();
    pattern.spell(&parts, &mut built);
    assert_eq!((&built[..], parts.len()), (key, pattern.placeholders().len()));
    assert!(
        pattern.placeholders().iter().zip(&parts).all(|(placeholder, part)| placeholder.kind().accepts(part))
    );
    Some(key.len() - parts.concat().len())
}

fn check_glob(pattern: &[u8], text: &[u8]) {
    let starred = [b"*", pattern].concat();
    let matches_an_ending = (0..=text.len()).any(|offset| tidewall_glob::matches(pattern, &text[offset..]));
    assert_eq!(tidewall_glob::matches(&starred, text), matches_an_ending);
    let escaped: Vec<u8> = text.iter().flat_map(|&byte| [b'\\', byte]).collect();
    assert!(tidewall_glob::matches(&escaped, text));
}
