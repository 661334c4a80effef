//! A shared Redis's replies to COMMAND INFO. Whatever one says, the keys that it gives lie among a request's arguments.

#![no_main]

use tidewall_resp::Reply;

/// The server keeps this private, so it is compiled here.
#[path = "../../crates/server/src/commands/table/description.rs"]
mod description;

use self::description::Description;

/// Counts of keys that are right, too large, and no number.
const WORDS: [&[u8]; 5] = [b"0", b"2", b"9223372036854775807", b"-1", b"key"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for command in Reply::each_in(data).flat_map(Reply::items).filter_map(Description::parse) {
        check(&command);
        for subcommand in command.subcommands.iter().copied().filter_map(Description::parse) {
            check(&subcommand);
        }
    }
});

fn check(description: &Description) {
    assert!(!description.is_about_data() || !description.has_flag("admin"));
    let _ = (description.is_for_all_servers(), description.rights());
    let Some((keys, arity)) = description.fixed_keys() else { return };
    let least = usize::from(arity.unsigned_abs());
    let most = if arity < 0 { least + 3 } else { least };
    for len in least..=most {
        let end = if keys.last < 0 { len as isize + 1 } else { 1 } + isize::from(keys.last);
        assert!(keys.first > 0 && keys.step > 0 && (0..=len as isize).contains(&end));
        for word in WORDS {
            let counted = description.counted_keys().map_or(0..0, |keys| keys.positions(&vec![word; len]));
            assert!(counted.start <= counted.end && counted.end <= len);
        }
    }
}
