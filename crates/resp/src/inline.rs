//! Requests that are typed as a line of words.

/// Splits a line at spaces, outside quotes. Gives `None` if a quote is left open or runs into a word.
pub fn split_words(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Some(words);
        }
        let plain = line.iter().position(|byte| byte.is_ascii_whitespace() || b"\"'".contains(byte));
        let (plain, rest) = line.split_at(plain.unwrap_or(line.len()));
        let mut word = plain.to_vec();
        line = match rest {
            [quote @ (b'"' | b'\''), quoted @ ..] => unquote(*quote, quoted, &mut word)?,
            _ => rest,
        };
        words.push(word);
    }
}

/// Appends the text up to the closing quote, and gives what follows it.
fn unquote<'a>(quote: u8, mut rest: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    loop {
        let (byte, after) = match rest {
            [] => return None,
            [closing, after @ ..] if *closing == quote => {
                return after.first().is_none_or(u8::is_ascii_whitespace).then_some(after);
            }
            [b'\\', escaped, after @ ..] if *escaped == quote => (quote, after),
            [b'\\', b'x', high, low, after @ ..]
                if quote == b'"'
                    && let (Some(high), Some(low)) = (hex(high), hex(low)) =>
            {
                ((high * 16 + low) as u8, after)
            }
            [b'\\', escaped, after @ ..] if quote == b'"' => {
                let control = b"nrtba".iter().position(|letter| letter == escaped);
                (control.map_or(*escaped, |index| b"\n\r\t\x08\x07"[index]), after)
            }
            [byte, after @ ..] => (*byte, after),
        };
        word.push(byte);
        rest = after;
    }
}
