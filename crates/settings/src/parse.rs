//! The kinds of value, as Redis's users spell them.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::LogFormat;

/// Why a value was refused. It never repeats the value, which could be a misplaced password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(String);

impl InvalidValue {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

pub(crate) fn integer<T>(text: &str, range: RangeInclusive<T>) -> Result<T, InvalidValue>
where
    T: TryFrom<i128> + PartialOrd + Display,
{
    let number =
        text.parse().map_err(|_| InvalidValue::new("argument couldn't be parsed into an integer"))?;
    within(number, range)
}

/// Bytes, with an optional unit: `k`, `m` and `g` are powers of 1000, and `kb`, `mb` and `gb` of 1024.
pub(crate) fn memory(text: &str, range: RangeInclusive<u64>) -> Result<u64, InvalidValue> {
    let invalid = || InvalidValue::new("argument must be a memory value: a whole number of b, kb, mb or gb");
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "kb" => 1 << 10,
        "mb" => 1 << 20,
        "gb" => 1 << 30,
        _ => return Err(invalid()),
    };
    within(digits.parse::<i128>().map_err(|_| invalid())?.saturating_mul(scale), range)
}

fn within<T>(number: i128, range: RangeInclusive<T>) -> Result<T, InvalidValue>
where
    T: TryFrom<i128> + PartialOrd + Display,
{
    T::try_from(number).ok().filter(|number| range.contains(number)).ok_or_else(|| {
        InvalidValue(format!("argument must be between {} and {} inclusive", range.start(), range.end()))
    })
}

pub(crate) fn yes_or_no(text: &str) -> Result<bool, InvalidValue> {
    match text.to_ascii_lowercase().as_str() {
        "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err(InvalidValue::new("argument must be 'yes' or 'no'")),
    }
}

pub(crate) fn choice<T: Copy>(text: &str, all: &[T], name: fn(T) -> &'static str) -> Result<T, InvalidValue> {
    all.iter().copied().find(|&choice| name(choice).eq_ignore_ascii_case(text)).ok_or_else(|| {
        let names: Vec<_> = all.iter().copied().map(name).collect();
        InvalidValue(format!("argument(s) must be one of the following: {}", names.join(", ")))
    })
}

/// The words of `bind`. A leading `-` marks one as optional.
#[derive(Default)]
pub(crate) struct Addresses {
    pub all: Vec<IpAddr>,
    pub optional: Vec<IpAddr>,
    /// Names that are yet to be looked up, as they were written.
    pub hosts: Vec<String>,
}

pub(crate) fn addresses(text: &str) -> Result<Addresses, InvalidValue> {
    let invalid = || InvalidValue::new("argument must be one or more IP addresses, host names, * or ::*");
    let is_host = |name: &str| {
        name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    };
    let mut found = Addresses::default();
    for word in text.split_whitespace() {
        let address = match word.strip_prefix('-').unwrap_or(word) {
            "*" => Ipv4Addr::UNSPECIFIED.into(),
            "::*" => Ipv6Addr::UNSPECIFIED.into(),
            name if name.eq_ignore_ascii_case("localhost") => Ipv4Addr::LOCALHOST.into(),
            name => match name.parse() {
                Ok(address) => address,
                Err(_) if is_host(name) => {
                    found.hosts.push(word.into());
                    continue;
                }
                Err(_) => return Err(invalid()),
            },
        };
        if !found.all.contains(&address) {
            found.all.push(address);
            found.optional.extend(word.starts_with('-').then_some(address));
        }
    }
    if text.trim().is_empty() { Err(invalid()) } else { Ok(found) }
}

/// Numbers from 0 to 100, each in its shortest form.
pub(crate) fn percentiles(text: &str) -> Result<String, InvalidValue> {
    const MOST: usize = 64;
    let percent = |word: &str| match word.parse::<f64>() {
        Ok(percent @ 0.0..=100.0) => Ok(percent.abs().to_string()),
        Ok(_) => Err("latency-tracking-info-percentiles parameters should sit between [0.0,100.0]"),
        Err(_) => Err("Invalid latency-tracking-info-percentiles parameters"),
    };
    match text.split_whitespace().map(percent).collect::<Result<Vec<_>, _>>() {
        Ok(percents) if percents.len() <= MOST => Ok(percents.join(" ")),
        Ok(_) => Err(InvalidValue(format!("argument must be at most {MOST} percentiles"))),
        Err(reason) => Err(InvalidValue::new(reason)),
    }
}

/// An address and a port, or a port alone for the loopback address. It may be empty.
pub(crate) fn socket_address(text: &str) -> Result<Option<SocketAddr>, InvalidValue> {
    let text = text.trim().to_ascii_lowercase();
    let text = text.strip_prefix("http://").map_or(&*text, |rest| rest.trim_end_matches('/'));
    let address = match text.rsplit_once(':').unwrap_or(("localhost", text)) {
        _ if text.is_empty() => return Ok(None),
        ("localhost", port) => format!("127.0.0.1:{port}").parse(),
        ("*", port) => format!("0.0.0.0:{port}").parse(),
        _ => text.parse(),
    };
    address.map(Some).map_err(|_| {
        InvalidValue::new(
            "argument must be an IP address and a port, such as 127.0.0.1:9379, 0.0.0.0:9379 or [::1]:9379",
        )
    })
}

/// Valkey has a directive of this name, and its two kinds of text are ours.
pub(crate) fn log_format(text: &str) -> Result<LogFormat, InvalidValue> {
    match text.to_ascii_lowercase().as_str() {
        "legacy" | "logfmt" => Ok(LogFormat::Text),
        _ => choice(text, LogFormat::ALL, LogFormat::name),
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, InvalidValue> {
    // The parser takes "10M" for ten months, which nobody means.
    let duration = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
    duration
        .filter(|duration| (Duration::from_millis(1)..=Duration::from_hours(24)).contains(duration))
        .ok_or_else(|| {
            InvalidValue::new("argument must be a duration with its unit, from 1ms to 24h, such as 5s")
        })
}

pub(crate) fn folder(text: &str) -> Result<PathBuf, InvalidValue> {
    if text.is_empty() {
        Err(InvalidValue::new("argument must be the path of a folder"))
    } else {
        Ok(text.into())
    }
}

pub(crate) fn file_name(text: &str) -> Result<String, InvalidValue> {
    if matches!(text, "" | "." | "..") || text.contains(['/', '\\', '\0']) {
        return Err(InvalidValue::new("dbfilename can't be a path, just a filename"));
    }
    Ok(text.into())
}

/// Pairs of seconds and changes.
pub(crate) fn save_rules(text: &str) -> Result<Vec<(u64, u64)>, InvalidValue> {
    let number =
        |word: &str, least: u32| word.parse::<u32>().ok().filter(|&number| number >= least).map(u64::from);
    let words: Vec<_> = text.split_whitespace().collect();
    let rules = words.chunks(2).map(|pair| Some((number(pair[0], 1)?, number(pair.get(1)?, 0)?)));
    rules.collect::<Option<_>>().ok_or_else(|| InvalidValue::new("Invalid save parameters"))
}

/// The letters of `notify-keyspace-events`, each once and in Redis's order.
pub(crate) fn event_classes(text: &str) -> Result<String, InvalidValue> {
    const COVERED_BY_A: &str = "g$lshzxetd";
    const OTHERS: &str = "nKEm";
    if !text.chars().all(|letter| letter == 'A' || COVERED_BY_A.contains(letter) || OTHERS.contains(letter)) {
        return Err(InvalidValue::new("Invalid event class character. Use 'Ag$lshzxeKEtmdn'."));
    }
    let given = |letters: &str| letters.chars().filter(|&letter| text.contains(letter)).collect::<String>();
    let classes = given(COVERED_BY_A);
    let is_all = text.contains('A') || classes == COVERED_BY_A;
    Ok(format!("{}{}", if is_all { "A" } else { &classes }, given(OTHERS)))
}

/// It may be empty.
pub(crate) fn path(text: &str) -> Result<PathBuf, InvalidValue> {
    if text.contains('\0') { Err(InvalidValue::new("argument must be a path")) } else { Ok(text.into()) }
}

pub(crate) fn permissions(text: &str) -> Result<u32, InvalidValue> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
    mode.ok_or_else(|| InvalidValue::new("argument must be octal permissions from 0 to 777, such as 770"))
}

pub(crate) const TLS_PROTOCOLS: [&str; 2] = ["TLSv1.2", "TLSv1.3"];

/// Which of [`TLS_PROTOCOLS`] are named. Naming none allows both.
pub(crate) fn tls_protocols(text: &str) -> Result<[bool; 2], InvalidValue> {
    let named = text.split_whitespace().map(|word| choice(word, &TLS_PROTOCOLS, |name| name));
    let named = named.collect::<Result<Vec<_>, _>>()?;
    Ok(TLS_PROTOCOLS.map(|name| named.is_empty() || named.contains(&name)))
}
