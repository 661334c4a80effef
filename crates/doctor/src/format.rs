//! Keys and figures, as people read them.

const MAX_KEY_LEN: usize = 120;
const MAX_CAUSE_LEN: usize = 500;

/// Text that is safe in a log, a terminal or a page: other bytes and control characters are escaped.
pub(crate) fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_control(c) { text.extend(c.escape_default()) } else { text.push(c) }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Those that break lines or reorder text count too.
pub(crate) fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn key(bytes: &[u8]) -> String {
    shortened(printable(bytes), MAX_KEY_LEN)
}

/// An error's text, which an origin may have chosen.
pub(crate) fn cause(text: &str) -> String {
    shortened(printable(text.as_bytes()), MAX_CAUSE_LEN)
}

fn shortened(mut text: String, max_len: usize) -> String {
    if text.len() > max_len {
        text.truncate(text.floor_char_boundary(max_len));
        text.push('…');
    }
    text
}

/// Sets a name off in a sentence, as Markdown does: between more backticks than it has in a row.
pub(crate) fn code(text: &str) -> String {
    match text.split(|c| c != '`').map(str::len).max().unwrap_or(0) {
        0 => format!("`{text}`"),
        longest => format!("{0} {text} {0}", "`".repeat(longest + 1)),
    }
}

/// In Redis's units, where a megabyte is 1024 kilobytes.
pub(crate) fn bytes(bytes: f32) -> String {
    let power = (1..=4).take_while(|&power| bytes >= 1024_f32.powi(power)).count();
    let amount = bytes / 1024_f32.powi(power as i32);
    let unit = ["B", "KB", "MB", "GB", "TB"][power];
    format!("{amount:.*} {unit}", usize::from(power > 0 && amount < 10.0))
}

/// An estimate, to two figures.
pub(crate) fn about(number: f32) -> String {
    let number = number.round() as u64;
    let unit = 10_u64.pow(number.max(10).ilog10() - 1);
    grouped((number + unit / 2) / unit * unit)
}

/// Such as `1 read` or `1,250 reads`.
pub(crate) fn counted(count: f32, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as u64), if count == 1.0 { "" } else { "s" })
}

pub(crate) fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub(crate) fn percent(part: f32, whole: f32) -> String {
    format!("{:.0}%", (100.0 * part / whole).clamp(0.0, 100.0))
}

pub(crate) fn millis(millis: f32) -> String {
    match millis {
        ..10.0 => format!("{millis:.1} ms"),
        ..1000.0 => format!("{millis:.0} ms"),
        ..10_000.0 => format!("{:.1} s", millis / 1000.0),
        _ => format!("{:.0} s", millis / 1000.0),
    }
}

pub(crate) fn time_of_day(unix_millis: u64) -> String {
    let seconds = unix_millis / 1000;
    format!("{:02}:{:02}:{:02} UTC", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_escaped_and_shortened() {
        assert_eq!(key("é:\x1b[2J\n\u{202e}".as_bytes()), r"é:\u{1b}[2J\n\u{202e}");
        assert_eq!(key(b"a\xff\xfeb"), r"a\xff\xfeb");
        assert_eq!(key(format!("a{}", "键".repeat(99)).as_bytes()), format!("a{}…", "键".repeat(39)));
    }

    #[test]
    fn a_name_is_set_off_whatever_backticks_it_has() {
        assert_eq!(["a:1", "a`b`", "``"].map(code), ["`a:1`", "`` a`b` ``", "``` `` ```"]);
    }

    #[test]
    fn figures_are_rounded() {
        assert_eq!([0.0, 1536.0, 104_857_600.0].map(bytes), ["0 B", "1.5 KB", "100 MB"]);
        assert_eq!([0.2, 7.0, 99.6, 5049.0, 1_260_000.0].map(about), ["0", "7", "100", "5,000", "1,300,000"]);
        assert_eq!([0.31, 45.2, 2500.0, 61_000.0].map(millis), ["0.3 ms", "45 ms", "2.5 s", "61 s"]);
        assert_eq!(time_of_day(86_400_000 + 3_723_999), "01:02:03 UTC");
    }
}
