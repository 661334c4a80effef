//! Finding the ends of another server's replies.

use tidewall_resp::{Framer, Malformed, Reply};

#[rustfmt::skip]
const REPLIES: &[&str] = &[
    "+OK\r\n", "-ERR no\r\n", ":-7\r\n", "_\r\n", "$-1\r\n", "*-1\r\n", "*0\r\n", "$0\r\n\r\n", ",1.5\r\n", "#t\r\n",
    "(12345678901234567890\r\n", "$12\r\n\r\n*3\r\n$1\r\n\r\n\r\n", "=7\r\ntxt:abc\r\n", "!2\r\nNO\r\n",
    "%2\r\n+a\r\n*2\r\n:1\r\n*0\r\n+b\r\n~1\r\n$-1\r\n", ">2\r\n$1\r\na\r\n_\r\n", "|1\r\n+ttl\r\n:3\r\n$1\r\nx\r\n",
];

#[test]
fn replies_are_found_however_the_stream_is_cut() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let sent: Vec<_> = (0..30).map(|_| REPLIES[rng.usize(..REPLIES.len())].as_bytes()).collect();
        let stream = sent.concat();
        let mut framer = Framer::default();
        let mut found = Vec::new();
        let mut start = 0;
        let mut at = 0;
        while at < stream.len() {
            let piece = &stream[at..stream.len().min(at + rng.usize(1..20))];
            let end = framer.advance(piece).unwrap();
            at += end.unwrap_or(piece.len());
            if end.is_some() {
                found.push(&stream[std::mem::replace(&mut start, at)..at]);
            }
        }
        assert_eq!(found, sent, "seed {seed}");
    }
}

#[test]
fn other_protocols_are_refused() {
    for text in ["HTTP/1.1 400\r\n", "$x\r\n", "*99999999999999999999\r\n", "*1\r\n?"] {
        assert_eq!(Framer::default().advance(text.as_bytes()), Err(Malformed), "{text}");
    }
}

#[test]
fn a_whole_reply_is_taken_apart() {
    let items: Vec<_> =
        Reply(b"*5\r\n:7\r\n$2\r\nab\r\n$-1\r\n-NO way\r\n=6\r\ntxt:cd\r\n").items().collect();
    assert_eq!(items.len(), 5);
    assert_eq!((items[0].integer(), items[1].text()), (Some(7), Some(&b"ab"[..])));
    assert!(items[2].is_null() && items[2].text().is_none());
    assert_eq!((items[3].error(), items[4].text()), (Some(&b"NO way"[..]), Some(&b"cd"[..])));
}
