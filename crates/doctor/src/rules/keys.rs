//! The three floods, for keys that no source protects: a hot key, a wave of expiries, absent keys.

use std::fmt::Write;

use tidewall_shield::PlaceholderKind;

use super::sources::FLOOD_POINTS;
use super::{Symptom, last, rate, total};
use crate::expiries::WAVE_MS;
use crate::format::{about, code, is_control, millis, percent, time_of_day};
use crate::history::{Current, HotKeyDetails, Point, SourceInfo};
use crate::report::Subject;

const DAY_MS: u64 = 86_400_000;
const HOT_RATE: f32 = 500.0;
const HOT_SHARE: f32 = 0.1;
/// Keys that are being written with one TTL look like a wave too, but it moves ahead with the clock.
const WAVE_STILL_POINTS: usize = 5;
const WAVE_DRIFT_MS: u64 = 1000;
const FLOOD_MISSES: f32 = 5000.0;

pub(super) fn hot_key(points: &[Point], current: &Current, hot: &HotKeyDetails) -> Option<Symptom> {
    let key = &hot.shown.key;
    let a_second = hot.shown.requests_a_second;
    // The sample does not say what the requests were, but they cannot be reads if there were few of those.
    let is_read = rate(last(points, 3), |point| point.hits + point.misses) >= a_second / 2.0;
    if hot.shown.source.is_some()
        || !hot.is_cached_value
        || !is_read
        || a_second < HOT_RATE
        || hot.share < HOT_SHARE
    {
        return None;
    }
    let risk = match hot.expires_in_ms {
        Some(left @ ..DAY_MS) => format!("When it expires, at {},", time_of_day(points.last()?.time + left)),
        _ => "Whenever it is missing,".into(),
    };
    Some(Symptom {
        kind: "hot-key",
        subject: Subject { key: Some(key.clone()), ..Subject::default() },
        severity: a_second,
        message: format!(
            "The key {} gets about {} requests a second, and has no protection.",
            code(key),
            about(a_second)
        ),
        cause: None,
        evidence: vec![format!("That is {} of all requests for keys.", percent(hot.share, 1.0))],
        remedy: format!(
            "{risk} all of its readers miss at once. If the application computes it after a GET that misses, \
             add a source with a lease and send TW.RELOAD. Then one reader computes while the others wait. \
             Make `lease` longer than that takes."
        ),
        config: source_block(hot, current),
        maxmemory: None,
    })
}

/// A source whose pattern matches the key, unless not even the key's start can be written in TOML.
fn source_block(hot: &HotKeyDetails, current: &Current) -> Option<String> {
    let text = hot.name.utf8_chunks().next()?.valid();
    let (literal, placeholder) = match text.rsplit_once(':') {
        _ if text.is_empty() => return None,
        _ if !hot.is_whole || text.len() < hot.name.len() => (text, "{rest:rest}"),
        Some((start, id)) if PlaceholderKind::Int.accepts(id.as_bytes()) => {
            (&text[..=start.len()], "{id:int}")
        }
        _ => (text, ""),
    };
    // Doubling is the escape for a pattern's braces, and for the `$` that would read the environment.
    let pattern = (literal.replace('{', "{{").replace('}', "}}") + placeholder).replace("${", "$${");
    let mut quoted = String::new();
    for c in pattern.chars() {
        let _infallible = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            _ if is_control(c) => write!(quoted, "\\u{:04X}", u32::from(c)),
            _ => write!(quoted, "{c}"),
        };
    }
    let words =
        literal.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| (1..=16).contains(&word.len()));
    let mut name = ["hot"].into_iter().chain(words.take(3)).collect::<Vec<_>>().join("_");
    while current.sources.iter().any(|source| source.info.name == name) {
        name += "_2";
    }
    let db = if hot.shown.db == 0 { String::new() } else { format!("db = {}\n", hot.shown.db) };
    Some(format!("[sources.{name}]\nkey = \"{quoted}\"\n{db}lease = \"1s\"\n"))
}

pub(super) fn expiry_wave(points: &[Point], current: &Current) -> Option<Symptom> {
    let latest = points.last()?;
    let earlier = &points[points.len().checked_sub(WAVE_STILL_POINTS + 1)?];
    let wave = latest.wave.as_ref()?;
    earlier.wave.as_ref().filter(|earlier| earlier.time.abs_diff(wave.time) <= WAVE_DRIFT_MS)?;
    let under = wave.prefix.as_ref().map_or(String::new(), |prefix| format!(" under {}", code(prefix)));
    let may_hold_them = |info: &&SourceInfo| {
        wave.prefix.as_ref().is_none_or(|prefix| info.pattern.starts_with(prefix.as_str()))
    };
    let mut sources = current.sources.iter().map(|state| &*state.info).filter(may_hold_them);
    let remedy = if wave.is_loaded
        && sources.any(|info| info.has_refresh_every || info.has_stale_while_revalidate)
    {
        "Raise the source's `jitter`."
    } else if wave.is_loaded {
        "Raise the source's `jitter`, or give it `refresh-every` or `stale-while-revalidate`."
    } else {
        "Add a random part to these keys' TTLs where they are written, or match them with a source that has a \
         `lease` and a `jitter`. Those already stored need a new EXPIRE."
    };
    Some(Symptom {
        kind: "expiry-wave",
        subject: Subject { prefix: wave.prefix.clone(), ..Subject::default() },
        severity: 0.0,
        message: format!(
            "About {} keys{under} expire together, at {}.",
            about(wave.keys),
            time_of_day(wave.time)
        ),
        evidence: vec![
            format!(
                "They are {} of the keys that have a TTL, and all go within {}.",
                percent(wave.keys, wave.all_expiring),
                millis(WAVE_MS as f32)
            ),
            "Their readers will then miss at the same time.".into(),
        ],
        remedy: remedy.into(),
        ..Symptom::default()
    })
}

/// Misses that nothing is stored after, which a cache that is merely cold does not have.
pub(super) fn absent_flood(points: &[Point]) -> Option<Symptom> {
    let (earlier, points) = points.split_at(points.len().saturating_sub(FLOOD_POINTS));
    let misses = total(points, |point| point.misses);
    let reads = total(points, |point| point.hits + point.misses);
    let a_second = rate(points, |point| point.misses);
    let usual = rate(earlier, |point| point.misses);
    let writes = total(points, |point| point.writes);
    if misses < FLOOD_MISSES.max(reads / 2.0).max(10.0 * writes) || a_second < 4.0 * usual {
        return None;
    }
    Some(Symptom {
        kind: "absent-flood",
        subject: Subject::default(),
        severity: a_second,
        message: format!("About {} reads a second ask for absent keys that have no origin.", about(a_second)),
        evidence: vec![
            format!("That is {} of all reads, up from about {} a second.", percent(misses, reads), about(usual)),
            "Little is written after them, so each may be a query for a row that does not exist.".into(),
        ],
        remedy: "MONITOR shows the keys and the client. A source with an `origin` and `bloom = true` refuses such \
                 keys from memory."
            .into(),
        ..Symptom::default()
    })
}
