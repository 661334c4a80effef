//! Text that grows with a size.
//!
//! `<<text>>` is repeated that many times, and `#` in it is each number below the size once, in scattered order.
//! `$N` is the size. Each line is a command, whose words end at spaces unless they are between backticks.

/// A prime, so its multiples visit every remainder of the sizes that are used.
const STRIDE: usize = 7919;

pub fn expand(template: &str, size: usize) -> String {
    let template = template.replace("$N", &size.to_string());
    let mut parts = template.split("<<");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (repeated, rest) = part.split_once(">>").expect("every << is closed");
        if repeated.contains('#') {
            text.extend((0..size).map(|index| repeated.replace('#', &(index * STRIDE % size).to_string())));
        } else {
            text += &repeated.repeat(size);
        }
        text += rest;
    }
    text
}

pub fn commands(template: &str, size: usize) -> Vec<Vec<String>> {
    let words = |line: &str| {
        let mut words = Vec::new();
        for (part, is_quoted) in line.split('`').zip([false, true].into_iter().cycle()) {
            words.extend(
                part.split(if is_quoted { '`' } else { ' ' })
                    .filter(|word| !word.is_empty())
                    .map(String::from),
            );
        }
        words
    };
    expand(template, size).lines().filter(|line| !line.is_empty()).map(words).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_letters_and_lines_are_repeated() {
        let commands = commands("A $N<< k#>> `x <<y>>`\n<<B #\n>>", 3);
        let lines: Vec<_> = commands.iter().map(|words| words.join("|")).collect();
        assert_eq!(lines, ["A|3|k0|k2|k1|x yyy", "B|0", "B|2", "B|1"]);
    }
}
