//! Snapshot files, and payloads of RESTORE and FUNCTION RESTORE, with their checksums put right. An input is a file, or
//! else the body of a payload.

#![no_main]

use std::io::{self, Write};

use tidewall_fuzz::{Caller, ask, check_copy, checksummed, payload_of, start_server, within_runtime};
use tidewall_rdb::{Error, Kind, Payload, Reader, Record, Value, ValueWriter, write_payload};
use tidewall_server::Server;

const MAX_STRING_LEN: usize = 1 << 20;
const LIBRARY: u8 = 245;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if data.starts_with(b"REDIS") || data.starts_with(b"VALKEY") {
        let file = checksummed(&data[..data.len().saturating_sub(8)]);
        check_file(&file);
        within_runtime(load(&file));
    } else if data.first() == Some(&LIBRARY) {
        within_runtime(restore_libraries(&payload_of(data, 10)));
    } else {
        check_payload(&payload_of(data, 80));
        let payload = payload_of(data, 14);
        if let Some(decoded) = check_payload(&payload) {
            within_runtime(restore(&payload, &decoded));
        }
    }
});

#[derive(Debug, PartialEq)]
enum Decoded {
    Text(Vec<u8>),
    List(Vec<Vec<u8>>),
    Set(Vec<Vec<u8>>),
    Hash(Vec<(Vec<u8>, Vec<u8>)>),
    TimedHash(Vec<(Vec<u8>, Vec<u8>, Option<u64>)>),
    SortedSet(Vec<(Vec<u8>, f64)>),
    Skipped,
}

fn read(value: Value<&[u8]>) -> Result<Decoded, Error> {
    fn kept<T>(all: &mut Vec<T>, one: T) -> Result<(), Error> {
        all.push(one);
        Ok(())
    }
    let mut items = Vec::new();
    let mut pairs = Vec::new();
    let mut scores = Vec::new();
    match value.kind() {
        Kind::Text => value.text().map(Decoded::Text),
        Kind::List => value.items(|item| kept(&mut items, item.into())).map(|()| Decoded::List(items)),
        Kind::Set => value.items(|item| kept(&mut items, item.into())).map(|()| Decoded::Set(items)),
        Kind::Hash => {
            value.pairs(|a, b| kept(&mut pairs, (a.into(), b.into()))).map(|()| Decoded::Hash(pairs))
        }
        Kind::HashWithDeadlines => {
            let mut fields = Vec::new();
            let capped = |deadline: u64| deadline.min(i64::MAX as u64);
            value.timed_pairs(|a, b, deadline| {
                kept(&mut fields, (a.into(), b.into(), deadline.map(capped)))
            })?;
            Ok(Decoded::TimedHash(fields))
        }
        Kind::SortedSet => {
            value.scores(|a, b| kept(&mut scores, (a.into(), b))).map(|()| Decoded::SortedSet(scores))
        }
        _ => value.skip().map(|()| Decoded::Skipped),
    }
}

fn write(decoded: &Decoded, out: ValueWriter<impl Write>) -> io::Result<()> {
    match decoded {
        Decoded::Text(text) => out.text(text),
        Decoded::List(items) => out.list(items.len(), items.iter()),
        Decoded::Set(members) => out.set(members.len(), members.iter()),
        Decoded::Hash(pairs) => out.hash(pairs.len(), pairs.iter().cloned()),
        Decoded::TimedHash(fields) => {
            out.timed_hash(fields.iter().map(|(a, b, deadline)| ((&a[..], &b[..]), *deadline)))
        }
        Decoded::SortedSet(scores) => out.sorted_set(scores.len(), scores.iter().cloned()),
        Decoded::Skipped => unreachable!(),
    }
}

fn check_round_trip(decoded: &Decoded) {
    if *decoded != Decoded::Skipped {
        let payload = write_payload(Vec::new(), |out| write(decoded, out)).unwrap();
        assert_eq!(&Payload::new(&payload, MAX_STRING_LEN).unwrap().read(read).unwrap(), decoded);
    }
}

/// Gives the value, if the payload is sound.
fn check_payload(payload: &[u8]) -> Option<Decoded> {
    let open = || Payload::new(payload, MAX_STRING_LEN).unwrap();
    let decoded = open().read(read).ok()?;
    open().read(|value| value.skip()).expect("what can be read can be skipped");
    check_round_trip(&decoded);
    Some(decoded)
}

fn check_file(file: &[u8]) {
    let open = || Reader::new(file, file.len() as u64);
    let (Ok(mut reading), Ok(mut skipping)) = (open(), open()) else { return };
    reading.limit_strings(MAX_STRING_LEN);
    loop {
        match reading.next_record() {
            Ok(Record::Key { value, .. }) => {
                let Ok(decoded) = read(value) else { return };
                check_round_trip(&decoded);
            }
            Ok(Record::Aux { .. } | Record::Library(_) | Record::Unsupported(_)) => {}
            Ok(Record::End) | Err(_) => return,
        }
        if let Record::Key { value, .. } = skipping.next_record().unwrap() {
            value.skip().unwrap();
        }
        assert_eq!(reading.remaining(), skipping.remaining());
    }
}

/// The server judges duplicates, emptiness and filters. A refusal leaves no key.
async fn restore(payload: &[u8], decoded: &Decoded) {
    let server = start_server(false);
    let caller = &mut Caller::connect(&server).unwrap();
    let is_taken = ask(caller, &[b"RESTORE", b"key", b"0", payload]).await == b"+OK\r\n";
    let now = server.shield.now();
    let has_passed = |deadline: &Option<u64>| deadline.is_some_and(|deadline| deadline < now);
    let has_lapsed = matches!(decoded, Decoded::TimedHash(fields) if fields.iter().all(|(.., deadline)| has_passed(deadline)));
    assert_eq!(ask(caller, &[b"EXISTS", b"key"]).await == b":1\r\n", is_taken && !has_lapsed);
    check_copy(caller, b"key").await;
    server.shield.store().validate();
}

/// A refusal leaves no library.
async fn restore_libraries(payload: &[u8]) {
    let server = start_server(false);
    let caller = &mut Caller::connect(&server).unwrap();
    let is_taken = ask(caller, &[b"FUNCTION", b"RESTORE", payload]).await == b"+OK\r\n";
    assert_eq!(ask(caller, &[b"FUNCTION", b"LIST"]).await != b"*0\r\n", is_taken);
}

/// The server also reads its own fields, and stores what it finds.
async fn load(file: &[u8]) {
    let server = start_server(true);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("dump.rdb"), file).unwrap();
    let _ = server.configure(|settings| {
        settings.dir = folder.path().into();
        settings.rdb_skip_unsupported = true;
        Ok::<_, ()>(())
    });
    let inspected = Server::inspect_snapshot(&folder.path().join("dump.rdb"), |_| {});
    match server.load_snapshot() {
        Ok(()) => assert!(inspected.is_ok(), "`check` refuses a file that loads: {inspected:?}"),
        Err(error) => assert!(error.contains("dump.rdb"), "{error}"),
    }
    server.shield.store().validate();
}
