//! How long a service asks to be left alone.

use std::time::{Duration, SystemTime};

use httpdate::parse_http_date;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

/// `None` if it does not ask, or not in a way that can be read.
pub(super) fn read(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let asked = text(RETRY_AFTER)?;
    if asked.starts_with(|first: char| first.is_ascii_digit()) {
        // The standard has whole seconds, but some services send a fraction.
        return Some(Duration::try_from_secs_f64(asked.parse().ok()?).unwrap_or(Duration::MAX));
    }
    // A date is by the service's own clock, which may differ from this machine's.
    let now = text(DATE).and_then(|date| parse_http_date(date).ok()).unwrap_or_else(SystemTime::now);
    parse_http_date(asked).ok()?.duration_since(now).ok()
}
