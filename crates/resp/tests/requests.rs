//! Requests mean the same however they are cut up, and no input makes the parser panic.

use fastrand::Rng;
use tidewall_resp::{Limits, Parsed, Partial, ProtocolError, ShortHead, is_wide, parse, parse_integer};

const LIMITS: Limits = Limits { longest_bulk: 1 << 20, authenticated: true };

type Words = Vec<Vec<u8>>;

fn random_words(rng: &mut Rng) -> Words {
    let word = |rng: &mut Rng| {
        let longest = rng.choice([3, 12, 300]).unwrap();
        (0..rng.usize(..longest)).map(|_| rng.choice(*b"\r\n$*\"'\\ x09\0\xff").unwrap()).collect()
    };
    (0..rng.usize(..14)).map(|_| word(rng)).collect()
}

fn as_array(words: &Words) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

fn as_line(words: &Words) -> Vec<u8> {
    let quoted: String = words.iter().map(|word| format!("\"{}\" ", word.escape_ascii())).collect();
    format!("{quoted}\r\n").into_bytes()
}

/// Reads as a connection does, `piece_len` more bytes at a time.
fn read_all(stream: &[u8], mut piece_len: impl FnMut() -> usize) -> (Vec<Words>, Option<ProtocolError>) {
    let mut requests = Vec::new();
    let mut start = 0;
    let mut end = 0;
    let mut partial = None::<Partial>;
    let mut read = || {
        while end < stream.len() {
            end = stream.len().min(end + piece_len());
            if let Some(unfinished) = partial {
                partial = unfinished.advance(&stream[start..end], LIMITS)?;
            }
            while partial.is_none() && start < end {
                let mut words = Words::new();
                let (len, words) = match parse(&stream[start..end], LIMITS, |word| words.push(word.into()))? {
                    Parsed::Array(len) => (len, words),
                    Parsed::Inline(len, line) => (len, line),
                    Parsed::Partial(unfinished) => {
                        partial = Some(unfinished);
                        break;
                    }
                };
                requests.push(words);
                start += len;
            }
        }
        Ok(())
    };
    let error = read().err();
    (requests, error)
}

fn random_stream(rng: &mut Rng) -> (Vec<Words>, Vec<u8>) {
    let requests: Vec<_> = (0..5).map(|_| random_words(rng)).collect();
    let encode = |words| if rng.bool() { as_array(words) } else { as_line(words) };
    let stream = requests.iter().flat_map(encode).collect();
    (requests, stream)
}

#[test]
fn any_split_of_a_stream_gives_the_requests_that_were_sent() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (requests, stream) = random_stream(rng);
        for longest in [1, 7, 500, stream.len()] {
            assert_eq!(read_all(&stream, || rng.usize(1..=longest)), (requests.clone(), None), "seed {seed}");
        }
    }
}

#[test]
fn a_damaged_stream_reads_alike_however_it_is_split() {
    let mut refused = 0;
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let (_, mut stream) = random_stream(rng);
        for _ in 0..rng.usize(1..40) {
            let at = rng.usize(..stream.len());
            let any = rng.u8(..);
            stream[at] = rng.choice([b'*', b'$', b'\r', b'\n', b'-', b'9', b'"', any]).unwrap();
        }
        let whole = read_all(&stream, || stream.len());
        assert_eq!(read_all(&stream, || rng.usize(1..20)), whole, "seed {seed}");
        refused += usize::from(whole.1.is_some());
    }
    assert!(refused > 500, "only {refused} streams were damaged enough");
}

#[test]
fn a_request_can_be_skipped_from_any_point() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let request = as_array(&random_words(rng));
        let stream = [&request[..], b"*1\r\n$4\r\nPING\r\n"].concat();
        for cut in 1..request.len() {
            let Ok(Parsed::Partial(partial)) = parse(&stream[..cut], LIMITS, |_| ()) else {
                panic!("seed {seed}: {cut} bytes are not unfinished");
            };
            assert!(partial.least_len() <= request.len(), "seed {seed}");
            let mut skip = partial.skip();
            let mut start = 0;
            let mut end = cut;
            assert_eq!(skip.is_some(), stream[..cut].contains(&b'\n'), "seed {seed}");
            while let Some(unfinished) = skip {
                let (passed, rest) = unfinished.advance(&stream[start..end], LIMITS).unwrap();
                start += passed;
                skip = rest;
                end = stream.len().min(end + rng.usize(1..60));
                assert_eq!(skip.is_none(), start == request.len(), "seed {seed}");
            }
        }
    }
}

#[test]
fn malformed_requests_get_their_own_errors() {
    use ProtocolError::*;
    let endless = |start: &str| format!("{start}{}", "1".repeat(70_000));
    for (stream, error) in [
        ("*x\r\n", ArrayLength),
        ("*2147483648\r\n", ArrayLength),
        ("*01\r\n", ArrayLength),
        ("*1\r\n$-1\r\n", BulkLength),
        ("*1\r\n$1048577\r\n", BulkLength),
        ("*1\r\n$99999999999999999999\r\n", BulkLength),
        ("*1\r\n:1\r\n", NotBulk(b':')),
        ("*1\r\n$1\r\nab\r\n", Unterminated),
        (&endless("*"), EndlessArrayLength),
        (&endless("*1\r\n$"), EndlessBulkLength),
        (&endless(""), EndlessLine),
        ("GET \"a\r\n", OpenQuote),
        ("GET 'a'b\r\n", OpenQuote),
    ] {
        assert_eq!(parse(stream.as_bytes(), LIMITS, |_| ()), Err(error), "{stream:.20}");
    }
}

#[test]
fn strangers_may_send_little() {
    let limits = Limits { authenticated: false, ..LIMITS };
    assert_eq!(parse(b"*11\r\n", limits, |_| ()), Err(ProtocolError::UnauthenticatedArray));
    assert_eq!(parse(b"*1\r\n$16385\r\n", limits, |_| ()), Err(ProtocolError::UnauthenticatedBulk));
    assert!(matches!(parse(b"*10\r\n$16384\r\n", limits, |_| ()), Ok(Parsed::Partial(_))));
}

#[test]
fn inline_words_may_be_quoted() {
    let cases: [(&str, &[&str]); 6] = [
        ("  a \t b ", &["a", "b"]),
        ("", &[]),
        (r#""a b" '' """#, &["a b", "", ""]),
        (r#""\x41\n\q\xZZ\"""#, &["A\nqxZZ\""]),
        (r"'it\'s \n'", &[r"it's \n"]),
        (r#"key"s end""#, &["keys end"]),
    ];
    for (line, words) in cases {
        let words = words.iter().map(|word| word.as_bytes().to_vec()).collect();
        let parsed = parse(format!("{line}\n").as_bytes(), LIMITS, |_| ());
        assert_eq!(parsed, Ok(Parsed::Inline(line.len() + 1, words)), "{line}");
    }
}

#[test]
fn a_thousand_arguments_are_wide() {
    let is_wide = |count| is_wide(&as_array(&vec![b"1234".to_vec(); count]));
    assert_eq!([1, 10, 999, 1000, 12_345].map(is_wide), [false, false, false, true, true]);
}

#[test]
fn integers_have_one_spelling() {
    for number in [0, 7, -7, i64::MAX, i64::MIN] {
        assert_eq!(parse_integer(number.to_string().as_bytes()), Some(number));
    }
    for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0", "9223372036854775808"] {
        assert_eq!(parse_integer(text.as_bytes()), None, "{text:?}");
    }
}

#[test]
fn the_quick_reader_agrees_with_the_full_one_or_declines() {
    let mut rng = Rng::with_seed(1);
    let mut taken = 0;
    for _ in 0..20_000 {
        let mut words = random_words(&mut rng);
        let len = rng.choice([0, 9, 10, 99, 100, 999, 1000, 9999, 10_000]).unwrap();
        words.push(vec![b'7'; len]);
        let mut bytes = as_array(&words);
        let is_damaged = rng.bool();
        if is_damaged {
            let at = rng.usize(..bytes.len() - len);
            bytes[at] = rng.choice(*b"\r\n$*/09:-").unwrap();
            bytes.truncate(bytes.len() - rng.usize(..2));
        }
        let mut quick = Vec::new();
        let mut full = Vec::new();
        let rest = ShortHead::parse(&bytes).and_then(|head| {
            quick.push(head.name);
            head.parse_rest(&bytes, |word| quick.push(word))
        });
        assert!(is_damaged || rest.is_some() == (words.len() <= 8 && len < 10_000));
        if let Some(rest) = rest {
            assert_eq!(
                parse(&bytes, LIMITS, |word| full.push(word)),
                Ok(Parsed::Array(bytes.len() - rest.len()))
            );
            assert_eq!(quick, full);
            taken += 1;
        }
    }
    assert!(taken > 5000);
}

#[test]
fn a_head_begins_only_requests_with_the_same_count_and_name() {
    for name in ["", "GET", "EXISTS", "HGETALL"] {
        let request = as_array(&vec![name.into(), b"key".to_vec()]);
        let head = ShortHead::parse(&request).unwrap();
        let head_len = request.len() - "$3\r\nkey\r\n".len();
        for position in 0..request.len() {
            let mut changed = request.clone();
            changed[position] ^= 1;
            assert_eq!(head.begins(&changed), position >= head_len && head_len <= 16, "{name} at {position}");
        }
        assert!(!head.begins(&request[..head_len - 1]));
    }
}
