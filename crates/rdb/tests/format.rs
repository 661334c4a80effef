//! The format, against files that real servers wrote and layouts that only old ones did.

use std::io::Cursor;

use fastrand::Rng;
use tidewall_rdb::{
    Checksummed, Error, Kind, ModuleId, Payload, Reader, Record, Value, Writer, write_payload,
};

const REDIS_7: &[u8] = include_bytes!("files/redis-7.0.rdb");
const REDIS_8: &[u8] = include_bytes!("files/redis-8.8.rdb");
const VALKEY: &[u8] = include_bytes!("files/valkey-9.1.rdb");

const ZIPLIST: &[u8] = b"\x30\0\0\0\x25\0\0\0\x08\0\
    \0\x01a\x03\x40\x01b\x04\xf8\x02\xfe\xff\x03\xc0\0\x01\x04\xf0\0\0\x80\x05\xd0\0\0\0\x01\x06\x80\0\0\0\x04long\xff";
const ZIPMAP: &[u8] = b"\x02\x01a\x01\x02b..\xfe\x01\0\0\0c\0\0\xff";

fn show(value: Value<&[u8]>) -> Result<String, Error> {
    let kind = value.kind();
    let mut parts = Vec::new();
    let mut note = |part: String| -> Result<(), Error> {
        parts.push(part);
        Ok(())
    };
    match kind {
        Kind::Text => note(value.text()?.escape_ascii().to_string()),
        Kind::List | Kind::Set => value.items(|item| note(item.escape_ascii().to_string())),
        Kind::Hash => {
            value.pairs(|field, text| note(format!("{}={}", field.escape_ascii(), text.escape_ascii())))
        }
        Kind::HashWithDeadlines => value.timed_pairs(|field, text, deadline| {
            note(format!("{}={}@{}", field.escape_ascii(), text.len(), deadline.unwrap_or(0)))
        }),
        Kind::SortedSet => value.scores(|member, score| note(format!("{}={score}", member.escape_ascii()))),
        _ => value.skip(),
    }?;
    if kind == Kind::HashWithDeadlines {
        parts.sort();
    }
    Ok(format!("{kind}: {}", parts.join(" ")).replace(&"x".repeat(70), "LONG").trim_end().into())
}

/// A line for each key and each unsupported record, sorted.
fn contents(file: &[u8]) -> Result<Vec<String>, Error> {
    let mut reader = Reader::new(file, file.len() as u64)?;
    let mut lines = Vec::new();
    loop {
        match reader.next_record()? {
            Record::Key { db, name, deadline, value } => {
                let until = deadline.map_or(String::new(), |deadline| format!(" until {deadline}"));
                lines.push(format!("{db} {}{until}, {}", name.escape_ascii(), show(value)?));
            }
            Record::Library(code) => lines.push(String::from_utf8_lossy(&code).lines().take(1).collect()),
            Record::Unsupported(what) => lines.push(what),
            Record::Aux { .. } => {}
            Record::End => break,
        }
    }
    lines.sort();
    Ok(lines)
}

/// A file from before checksums, with one key whose value is `body`.
fn old_file(code: u8, body: &[u8]) -> Vec<u8> {
    [b"REDIS0003", &[code, 1, b'k'][..], body, b"\xff"].concat()
}

fn string(bytes: &[u8]) -> Vec<u8> {
    [&[0x80][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

#[test]
fn it_reads_what_redis_and_valkey_write() {
    let common = [
        "0 compressed, a string: LONG",
        "0 hash, a hash: a=1",
        "0 integers, a set: -3 1 70000",
        "0 large-hash, a hash: a=LONG",
        "0 large-sorted, a sorted set: LONG=2",
        "0 list, a list: a 1 -200 5000 -70000 20000000 9000000000 LONG",
        "0 number, a string: -70000",
        "0 set, a set: a",
        "0 sorted, a sorted set: b=-inf a=1.5",
        "0 stream, a stream:",
        "0 text until 9000000000123, a string: hello",
        "3 elsewhere, a string: here",
        "#!lua name=mine",
    ];
    let newer = [
        "0 timed, a hash with field TTLs: a=1@9000000000000",
        "0 large-timed, a hash with field TTLs: a=1@9000000000000 b=70@0",
        "0 array, an array:",
    ];
    for (file, more) in [(REDIS_7, 0), (VALKEY, 2), (REDIS_8, 3)] {
        let mut expected = [&common, &newer[..more]].concat();
        expected.sort();
        assert_eq!(contents(file).unwrap(), expected);
    }
}

#[test]
fn it_reads_the_layouts_of_old_releases() {
    let items = "a b 7 -1 256 -8388608 16777216 long";
    for (code, body, expected) in [
        (10, string(ZIPLIST), format!("a list: {items}")),
        (14, [vec![2], string(ZIPLIST), string(ZIPLIST)].concat(), format!("a list: {items} {items}")),
        (13, string(ZIPLIST), "a hash: a=b 7=-1 256=-8388608 16777216=long".into()),
        (9, string(ZIPMAP), "a hash: a=b c=".into()),
        (3, b"\x02\x01a\x032.5\x01b\xfe".to_vec(), "a sorted set: a=2.5 b=inf".into()),
    ] {
        assert_eq!(contents(&old_file(code, &body)).unwrap(), [format!("0 k, {expected}")]);
    }
    assert_eq!(
        contents(b"REDIS0001\xfd\x02\0\0\0\0\x01k\x01v\xff").unwrap(),
        ["0 k until 2000, a string: v"]
    );
}

#[test]
fn it_names_and_skips_the_records_of_modules_and_clusters() {
    let id = b"\x81\x4e\x27\x5e\x06\x5a\x28\x98\x01";
    let fields = b"\x02\x07\x03....\x04........\x05\x01s\0";
    let file =
        [b"REDIS0013\xf4\0\x01\0\xf7", &id[..], fields, b"\xf3\x01name", fields, b"\x07\x01k", id, fields];
    assert_eq!(
        contents(&[&file.concat()[..], b"\xff\0\0\0\0\0\0\0\0"].concat()).unwrap(),
        [
            "0 k, a value of the module type 'TideBloom':",
            "a module's metadata on a key",
            "data of the module type 'TideBloom'"
        ]
    );
    let import = b"VALKEY080\xf3\x03job\x01\x05\x09\xff\0\0\0\0\0\0\0\0";
    assert_eq!(contents(import).unwrap(), ["an unfinished import of cluster slots"]);
}

#[test]
fn it_reads_what_it_writes() -> std::io::Result<()> {
    let mut file = Vec::new();
    let long = "y".repeat(20_000);
    let mut writer = Writer::file(Checksummed::new(Cursor::new(&mut file)))?;
    writer.aux("mine", &[b"a", b"b"])?;
    writer.key(70, b"a", Some(u64::MAX))?.text(long.as_bytes())?;
    writer.key(0, b"b", None)?.list(2, ["", "1"].iter())?;
    writer.key(70, b"c", None)?.hash(1, [("f", "v")].into_iter())?;
    writer.key(0, b"d", None)?.module(ModuleId(0), ["opaque"].iter())?;
    writer.end()?;
    let version = writer.version();
    writer.get_mut().end_file(version)?;
    assert!(file.starts_with(b"REDIS0009"));
    let first = format!("70 a until {}, a string: {long}", i64::MAX);
    let module = "0 d, a value of the module type 'AAAAAAAAA':";
    assert_eq!(contents(&file).unwrap(), ["0 b, a list:  1", module, &first, "70 c, a hash: f=v"]);

    let payload = write_payload(Vec::new(), |value| value.sorted_set(1, [("m", -0.5)].into_iter()))?;
    assert_eq!(Payload::new(&payload, 1).unwrap().read(show).unwrap(), "a sorted set: m=-0.5");
    assert!(matches!(Payload::new(&payload, 0).unwrap().read(show), Err(Error::TooLarge)));
    assert!(write_payload(Vec::new(), |value| value.set(2, ["one"].iter())).is_err());
    Ok(())
}

#[test]
fn a_late_record_raises_the_version_of_a_file_and_its_checksum_holds() -> std::io::Result<()> {
    for seed in 0..50 {
        let mut rng = Rng::with_seed(seed);
        let text: Vec<u8> = (0..rng.usize(..1 << (seed % 17))).map(|_| rng.u8(..)).collect();
        let mut file = Vec::new();
        let mut writer = Writer::file(Checksummed::new(Cursor::new(&mut file)))?;
        writer.key(0, b"k", None)?.text(&text)?;
        writer.library(b"#!lua name=late")?;
        writer.end()?;
        let version = writer.version();
        writer.get_mut().end_file(version)?;
        assert!(file.starts_with(b"REDIS0010") && !file.ends_with(&[0; 8]));
        assert_eq!(contents(&file).unwrap().len(), 2, "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_refusal_gives_its_cause() {
    let huge = b"\x81\x7f\xff\xff\xff\xff\xff\xff\xff";
    for (file, cause) in [
        (b"<!DOCTYPE html>".to_vec(), "not an RDB file"),
        (b"REDIS0015\xff".to_vec(), "version 15"),
        ([REDIS_7, b"*1"].concat(), "more follows"),
        ([&REDIS_7[..REDIS_7.len() - 8], b"checksum"].concat(), "checksum"),
        (old_file(8, b""), "unknown type (8)"),
        (old_file(0, huge), "cut short"),
        (old_file(1, huge), "cut short"),
        (old_file(0, &[b"\xc3\x02", &huge[..], b"\0a"].concat()), "too long"),
        (old_file(0, b"\xc3\x02\x09\0a"), "does not expand"),
        (old_file(3, b"\x01\x01a\xfd"), "not a number"),
        (old_file(12, &string(ZIPLIST)), "not a number"),
        (old_file(11, &string(b"\x02\0\0\0\x02\0\0\0\x02\0\x01\0")), "intset"),
        (old_file(16, &string(b"\x09\0\0\0\x01\0\x07\x01\xff")), "second half"),
    ] {
        let error = contents(&file).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}, not {cause}");
    }
}

#[test]
fn a_file_that_is_cut_or_has_a_bit_flipped_is_refused() {
    for file in [REDIS_7, REDIS_8, VALKEY] {
        for at in 0..file.len() {
            let mut flipped = file.to_vec();
            flipped[at] ^= 1 << (at % 8);
            assert!(contents(&file[..at]).is_err() && contents(&flipped).is_err(), "at {at}");
        }
    }
}

#[test]
fn random_damage_never_panics_or_multiplies_the_contents() {
    let files = [REDIS_7, REDIS_8, VALKEY, &old_file(10, &string(ZIPLIST)), &old_file(9, &string(ZIPMAP))];
    for seed in 0..20_000 {
        let mut rng = Rng::with_seed(seed);
        let mut file = files[rng.usize(..files.len())].to_vec();
        // Without a checksum, some of the damage gets through.
        if let Some(checksum) = file.last_chunk_mut::<8>().filter(|checksum| checksum[7] != 0xff) {
            checksum.fill(0);
        }
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(9..file.len());
            let byte = [0, 0x80, 0x81, 0xc3, 0xff, rng.u8(..)][rng.usize(..6)];
            match rng.u8(..4) {
                0 => file.insert(at, byte),
                1 => _ = file.remove(at),
                _ => file[at] = byte,
            }
        }
        assert!(contents(&file).unwrap_or_default().concat().len() < 100 * file.len(), "seed {seed}");
    }
}
