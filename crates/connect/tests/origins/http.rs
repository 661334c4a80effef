//! What is particular to HTTP.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tidewall_connect::{Connector, OriginOptions};
use tidewall_shield::{LoadError, Loaded};
use tidewall_testkit::{HttpOrigin, Response};

use crate::rig::*;

fn source(origin: &HttpOrigin) -> Source {
    Source::new(&origin.url(), path("k:{id}", "/{id}"))
}

#[test]
fn only_a_struggling_origin_counts_for_the_breaker() {
    let origin = HttpOrigin::start(|request| {
        Response::new(request.path[1..].parse().unwrap(), &[("Location", "/200")], "")
    });
    let source = source(&origin);
    assert_eq!(
        source.load(&["k:200", "k:204", "k:404", "k:410"]),
        [found(""), found(""), Loaded::Absent, Loaded::Absent]
    );
    for status in ["301", "307", "400", "401", "403"] {
        assert_failed(&source.get(format!("k:{status}")), status);
    }
    for status in ["429", "500", "503"] {
        assert!(source.try_get(&format!("k:{status}"), PATIENCE).unwrap_err().to_string().contains(status));
    }
    assert_eq!((origin.request_count(), origin.connections()), (12, 1));
}

#[test]
fn retry_after_is_read_as_seconds_or_as_a_date_by_the_services_clock() {
    const CAUSE: &str = "HTTP 429 Too Many Requests";
    let origin = HttpOrigin::start(|_| Response::status(429));
    let source = source(&origin);
    for (asked, millis) in [
        ("7", Some(7000)),
        ("0.5", Some(500)),
        ("Sun, 06 Nov 1994 08:49:42 GMT", Some(5000)),
        ("Sunday, 06-Nov-94 08:49:42 GMT", Some(5000)),
        ("Sun Nov  6 08:49:42 1994", Some(5000)),
        ("Sun, 06 Nov 1994 08:00:00 GMT", None),
        ("-1", None),
        ("soon", None),
    ] {
        let headers = [("Date", "Sun, 06 Nov 1994 08:49:37 GMT"), ("Retry-After", asked)];
        origin.respond(move |_| Response::new(429, &headers, ""));
        let expected = match millis {
            Some(millis) => LoadError::retry_after(CAUSE, Duration::from_millis(millis)),
            None => LoadError::new(CAUSE),
        };
        assert_eq!(source.try_get("k:1", PATIENCE), Err(expected), "{asked}");
    }
    origin.respond(|_| Response::new(429, &[("Retry-After", &"9".repeat(40))], ""));
    assert_eq!(source.try_get("k:1", PATIENCE), Err(LoadError::retry_after(CAUSE, Duration::MAX)));
}

#[test]
fn a_request_joins_url_path_and_headers() {
    let origin = HttpOrigin::start(|_| Response::ok("v"));
    let mut options = OriginOptions::new(format!("{}/v1/?key=1", origin.url()));
    options.headers.push(("Authorization".into(), "Bearer hunter2".into()));
    assert!(!format!("{options:?}").contains("hunter2"));
    let source = Source::on(&Connector::new(options).unwrap(), path("k:{a}:{b:rest}", "/x/{b}.json?q={a}"));
    assert_eq!(
        source.load(&[&b"k:a&b=\xff:../c?#"[..], b"k:a:..", b"k:a:."]),
        [found("v"), Loaded::Absent, Loaded::Absent]
    );
    let [request] = &origin.requests()[..] else { panic!("a dot reached the origin") };
    assert_eq!(request.path, "/v1/x/..%2Fc%3F%23.json?key=1&q=a%26b%3D%FF");
    assert_eq!(request.header("authorization"), Some("Bearer hunter2"));
}

#[test]
fn a_bad_header_is_refused_without_its_value() {
    for header in [("Authorization", "hunter2\n"), ("Authorization: hunter2", "")] {
        let mut options = OriginOptions::new("http://localhost");
        options.headers.push((header.0.into(), header.1.into()));
        let error = Connector::new(options).unwrap_err();
        assert!(error.setting == "headers" && !error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn a_late_reply_is_waited_for() {
    let origin = HttpOrigin::start(|_| Response::ok("late").after(ROOMY + SHORT));
    assert_eq!(source(&origin).try_get("k:1", ROOMY), Ok(found("late")));
}

#[test]
fn a_body_that_is_cut_short_is_no_value() {
    let origin = HttpOrigin::start(|_| Response::raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"));
    assert!(source(&origin).try_get("k:1", PATIENCE).is_err());
}

#[test]
fn a_body_of_unannounced_length_has_the_same_limit() {
    let origin = HttpOrigin::start(|_| {
        Response::raw(format!("HTTP/1.1 200 OK\r\n\r\n{}", "x".repeat(MAX_VALUE_LEN + 1)))
    });
    assert_failed(&source(&origin).get("k:1"), "16 MiB");
}

#[test]
fn only_a_reused_connection_is_tried_again() {
    let seen = AtomicUsize::new(0);
    let origin = HttpOrigin::start(move |_| match seen.fetch_add(1, Ordering::Relaxed) {
        1 | 3 => Response::ok("v"),
        _ => Response::raw(""),
    });
    let source = source(&origin);
    assert!(source.try_get("k:1", PATIENCE).is_err());
    assert_eq!(source.load(&["k:1", "k:1"]), [found("v"), found("v")]);
    assert_eq!(origin.request_count(), 4);
}

#[test]
fn only_a_whole_and_unencoded_body_is_a_value() {
    let origin = HttpOrigin::start(|_| Response::status(500));
    let source = source(&origin);
    let answer = |response: Response| {
        origin.respond(move |_| response.clone());
        source.get("k:1")
    };
    let chunked = |coding: &str| {
        let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: {coding}");
        Response::raw(format!("{head}\r\n\r\n4\r\nbody\r\n0\r\n\r\n"))
    };
    let with = |headers: &[(&str, &str)]| Response::new(200, headers, "body");
    for (response, cause) in [
        (with(&[("Content-Encoding", "gzip")]), "gzip"),
        (with(&[("Content-Encoding", "identity, BR")]), "BR"),
        (with(&[("Content-Encoding", "identity"), ("Content-Encoding", "zstd")]), "zstd"),
        (chunked("gzip, chunked"), "gzip"),
        (Response::new(206, &[("Content-Range", "bytes 0-3/9")], "body"), "206"),
        (Response::new(226, &[("IM", "vcdiff")], "body"), "226"),
        (with(&[("Content-Range", "bytes 0-3/9")]), "Content-Range"),
    ] {
        assert_failed(&answer(response), cause);
    }
    for response in [
        with(&[("Content-Encoding", "Identity")]),
        with(&[("Content-Encoding", "")]),
        with(&[("Content-Range", "bytes 0-3/4")]),
        chunked("chunked"),
    ] {
        assert_eq!(answer(response), found("body"));
    }
    assert_eq!(answer(Response::new(404, &[("Content-Encoding", "gzip")], "page")), Loaded::Absent);
}

#[test]
fn a_chunked_body_without_its_last_chunk_is_no_value() {
    let reply = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n";
    let origin = HttpOrigin::start(move |_| Response::raw(reply));
    assert!(source(&origin).try_get("k:1", PATIENCE).is_err());
}

#[test]
fn headers_that_ask_for_less_than_the_value_are_not_sent() {
    let origin = HttpOrigin::start(|_| Response::ok("v"));
    let mut options = OriginOptions::new(origin.url());
    options.timeout = PATIENCE;
    let headers =
        [("Accept-Encoding", "gzip"), ("RANGE", "bytes=0-0"), ("If-None-Match", "*"), ("Accept", "*/*")];
    options.headers.extend(headers.map(|(name, value)| (name.into(), value.into())));
    let connector = Connector::new(options).unwrap();
    assert_eq!(Source::on(&connector, path("k:{id}", "/{id}")).get("k:1"), found("v"));
    let request = &origin.requests()[0];
    assert_eq!(headers.map(|(name, _)| request.header(name)), [Some("identity"), None, None, Some("*/*")]);
    let warnings = RUNTIME.block_on(connector.check(&path("k:{id}", "/{id}"))).unwrap();
    assert_eq!(warnings.iter().filter(|warning| warning.message.contains("is not sent")).count(), 3);
}
