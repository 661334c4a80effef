//! What is written comes out whole and in order, whatever is shared, taken back or sent at once.

use bytes::Bytes;
use fastrand::Rng;
use tidewall_resp::{Output, Protocol};

/// Empties the output as a connection does when its socket takes `taken` bytes.
fn send(output: &mut Output, taken: usize) -> Vec<u8> {
    let mut wire = output.contiguous().map_or(Vec::new(), |bytes| bytes[..taken.min(bytes.len())].to_vec());
    output.drain(wire.len(), |chunk| {
        assert!(!chunk.bytes.is_empty());
        wire.extend_from_slice(&chunk.bytes);
    });
    assert!(output.is_empty());
    wire
}

/// Writes something, and gives its bytes.
fn write_any(output: &mut Output, rng: &mut Rng) -> Vec<u8> {
    let longest = rng.choice([3, 200, 20_000, 400_000]).unwrap();
    let text = vec![rng.u8(..); rng.usize(..longest)];
    let number = rng.i64(..) >> rng.u8(..64);
    let bulk = [format!("${}\r\n", text.len()).as_bytes(), &text, b"\r\n"].concat();
    match rng.u8(..3) {
        0 => output.bulk(text),
        1 => output.bulk_shared(text.into()),
        _ => {
            output.integer(number);
            return format!(":{number}\r\n").into_bytes();
        }
    }
    bulk
}

#[test]
fn output_equals_a_plain_buffer() {
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let mut output = Output::default();
        let mut model = Vec::new();
        for _ in 0..60 {
            let mark = output.begin_reply(usize::MAX);
            let reply: Vec<_> = (0..rng.usize(..4)).map(|_| write_any(&mut output, rng)).collect();
            if rng.u8(..4) == 0 {
                output.rewind(mark)
            } else {
                model.extend(reply.concat())
            }
            assert_eq!(output.len(), model.len(), "seed {seed}");
            if rng.u8(..3) == 0 {
                let taken = rng.usize(..=2 * model.len());
                assert!(send(&mut output, taken) == std::mem::take(&mut model), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_reply_past_its_bound_says_what_it_needs() {
    let mut output = Output::default();
    let write = |output: &mut Output| (0..10).for_each(|_| output.bulk([b'x'; 100]));
    output.ok();
    let mark = output.begin_reply(250);
    write(&mut output);
    assert!(output.len() < 300);
    let needed = output.overflow(mark).unwrap();
    output.rewind(mark);
    output.begin_reply(needed);
    write(&mut output);
    assert_eq!((output.overflow(mark), output.len()), (None, 5 + 10 * 108));
}

#[test]
fn a_long_shared_string_is_not_copied() {
    let mut output = Output::default();
    let text = Bytes::from(vec![7; 1 << 20]);
    let mut shared = Vec::new();
    let mark = output.begin_reply(100);
    output.bulk_shared(text.clone());
    assert_eq!(output.overflow(mark), None);
    output.drain(0, |chunk| shared.extend(chunk.is_shared.then(|| chunk.bytes.as_ptr())));
    assert_eq!(shared, [text.as_ptr()]);
}

#[test]
fn each_protocol_has_its_own_shapes() {
    for (protocol, expected) in [
        (Protocol::Resp2, "$-1|:1|$3|1.5|*4|*2|$2|hi|-ERR a  b|"),
        (Protocol::Resp3, "_|#t|,1.5|%2|~2|=6|txt:hi|-ERR a  b|"),
    ] {
        let mut output = Output::default();
        output.protocol = protocol;
        output.null();
        output.boolean(true);
        output.double(1.5);
        output.map(2);
        output.set(2);
        output.verbatim("hi");
        output.error("ERR a\r\nb");
        assert_eq!(send(&mut output, 0), expected.replace('|', "\r\n").as_bytes());
    }
}
