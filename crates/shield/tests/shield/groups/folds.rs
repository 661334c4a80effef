//! What the folds tell apart, and what they do not. `tidewall-connect` checks them against the databases.

use tidewall_shield::Fold;

fn meet(fold: Fold, first: &str, second: &str) -> bool {
    let forms = fold.forms(first.as_bytes());
    fold.forms(second.as_bytes()).iter().any(|form| forms.contains(form))
}

#[test]
fn text_that_some_collation_takes_for_equal_has_a_form_in_common() {
    let pairs = [
        ("René", "RENE  "),
        ("e\u{301}", "é"),
        ("Maß", "mass"),
        ("Maß", "mas"),
        ("Müller", "myller"),
        ("Müller", "muller"),
        ("Ærø", "aero"),
        ("a😀", "a𝐁"),
        ("a𝐁", "ab"),
        ("ＡＢ", "ab"),
        ("a\u{200b}\0b", "ab"),
        ("İI", "iı"),
        ("ΟΔΟΣ", "οδός"),
        ("カタ", "かた"),
        ("한", "\u{1112}\u{1161}\u{11ab}"),
    ];
    for (first, second) in pairs {
        assert!(meet(Fold::Text, first, second), "{first} and {second}");
    }
}

#[test]
fn different_words_stay_apart_in_many_scripts() {
    let words = "user1 user11 user10 ann anna bus busy иван игорь οδός ωδή 张伟 张强 さくら すみれ 김민준 이서연 محمد محمود דוד שרה राम सीता สมชาย สมศรี";
    for first in words.split(' ') {
        assert_eq!(
            Vec::from_iter(words.split(' ').filter(|second| meet(Fold::Text, first, second))),
            [first]
        );
    }
}

#[test]
fn case_makes_no_difference_to_any_character() {
    let differing = ('\0'..='\u{1ffff}').filter(|char| {
        let cases = [char.to_lowercase().to_string(), char.to_uppercase().to_string()];
        cases.iter().any(|case| *case != char.to_string() && !meet(Fold::Text, &char.to_string(), case))
    });
    assert_eq!(Vec::from_iter(differing), []);
}

#[test]
fn a_uuid_is_one_in_all_of_its_spellings() {
    let id = "06cd780c-3a3a-4026-9564-5b8c65602400";
    for other in ["{06CD780C-3A3A-4026-9564-5B8C65602400}", "6cd780c3a3a402695645b8c65602400"] {
        assert!(meet(Fold::Hex, id, other));
    }
    assert!(!meet(Fold::Hex, id, "06cd780c-3a3a-4026-9564-5b8c6560240"));
}

/// Groups are named by these forms in the shared tier, so a change needs a new version of the folds.
#[test]
fn the_text_fold_is_that_of_version_1() {
    let mut digest = xxhash_rust::xxh3::Xxh3::new();
    for char in ('\0'..='\u{33000}').chain('\u{e0000}'..='\u{e0200}') {
        for form in Fold::Text.forms(char.to_string().as_bytes()) {
            digest.update(&form);
            digest.update(&[0xff]);
        }
    }
    assert_eq!(digest.digest(), 0x89a098d93f4544cc);
}
