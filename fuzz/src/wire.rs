//! RESP, written and read with none of the code that is under test.

pub fn request(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(AsRef::as_ref) {
        for part in [format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"] {
            bytes.extend_from_slice(part);
        }
    }
    bytes
}

/// Splits a server's output, which must be nothing but whole replies.
pub fn replies(mut output: &[u8], allows_resp3: bool) -> Vec<&[u8]> {
    let mut replies = Vec::new();
    while !output.is_empty() {
        let Some(len) = reply_len(output, allows_resp3) else {
            panic!("a malformed reply: {}", output[..output.len().min(500)].escape_ascii());
        };
        replies.extend(output.split_off(..len));
    }
    replies
}

/// The length of the well-formed reply that `bytes` start with.
pub fn reply_len(bytes: &[u8], allows_resp3: bool) -> Option<usize> {
    let mut rest = bytes;
    let mut values = 1_u64;
    while values > 0 {
        let end = rest.iter().position(|byte| matches!(byte, b'\r' | b'\n'))?;
        let (&kind, line) = rest[..end].split_first()?;
        rest = rest[end..].strip_prefix(b"\r\n")?;
        let text = || str::from_utf8(line).ok();
        let count = || text()?.parse::<u32>().ok().filter(|_| line[0].is_ascii_digit()).map(u64::from);
        match (kind, line) {
            (b'+' | b'-', _) | (b'$' | b'*', b"-1") => {}
            (b':', _) => _ = text()?.parse::<i64>().ok()?,
            (b'*', _) => values += count()?,
            (b'$', _) => rest = rest.get(count()? as usize..)?.strip_prefix(b"\r\n")?,
            _ if !allows_resp3 => return None,
            (b'=', _) if rest.get(3) == Some(&b':') => {
                rest = rest.get(count()? as usize..)?.strip_prefix(b"\r\n")?;
            }
            (b'_', b"") | (b'#', b"t" | b"f") | (b'(', _) => {}
            (b',', _) => _ = text()?.parse::<f64>().ok()?,
            (b'~' | b'>', _) => values += count()?,
            (b'%', _) => values += 2 * count()?,
            _ => return None,
        }
        values -= 1;
    }
    Some(bytes.len() - rest.len())
}
