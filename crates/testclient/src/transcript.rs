//! Checking replies against a transcript.

use crate::{Client, Reply, Transport};

pub const MB: usize = 1 << 20;

/// A reply on one line: `nil`, `7`, `+OK`, `-ERR why`, `'text'`, `true`, `[1, 2]`, `{'name': 1}`,
/// or `>[1, 2]` for a push.
pub fn show(reply: &Reply) -> String {
    match reply {
        Reply::Nil => "nil".into(),
        Reply::Int(number) => number.to_string(),
        Reply::Bool(truth) => truth.to_string(),
        Reply::Simple(text) => format!("+{text}"),
        Reply::Error(text) => format!("-{text}"),
        Reply::Bulk(bytes) => format!("'{}'", String::from_utf8_lossy(bytes)),
        Reply::Array(items) => format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(", ")),
        Reply::Push(items) => format!(">{}", show(&Reply::Array(items.clone()))),
        Reply::Map(pairs) => {
            let pairs: Vec<_> =
                pairs.iter().map(|(name, value)| format!("{}: {}", show(name), show(value))).collect();
            format!("{{{}}}", pairs.join(", "))
        }
        other => format!("{other:?}"),
    }
}

/// Words between spaces, where `''` is an empty one.
pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().map(|word| if word == "''" { "" } else { word }).collect()
}

fn steps(transcript: &str) -> impl Iterator<Item = (&str, &str)> {
    transcript.trim().lines().map(|line| line.trim().split_once(" => ").expect("a command and its reply"))
}

#[track_caller]
pub(crate) fn assert_reply(command: &str, reply: &Reply, expected: &str) {
    let shown = show(reply);
    let agrees = match expected.split_once("...") {
        Some((start, end)) => shown.starts_with(start) && shown.ends_with(end),
        None => shown == expected,
    };
    assert!(agrees, "{command} gave {shown:.500}, not {expected}");
}

/// A transcript has lines of `COMMAND => REPLY`, with replies as [`show`] writes them. `...` is any text.
pub trait Talk {
    fn ask(&mut self, line: &str) -> Reply;
    fn check(&mut self, transcript: &str);
    /// Sends the whole transcript in one write.
    fn check_pipelined(&mut self, transcript: &str);
    /// A number from INFO.
    fn figure(&mut self, name: &str) -> usize;
    /// Sets the keys `prefix:0` and on, and gives how many were accepted.
    fn fill(&mut self, prefix: &str, count: usize, len: usize, options: &str) -> usize;
}

impl<T: Transport> Talk for Client<T> {
    #[track_caller]
    fn ask(&mut self, line: &str) -> Reply {
        self.call(words(line))
    }

    #[track_caller]
    fn check(&mut self, transcript: &str) {
        for (command, expected) in steps(transcript) {
            assert_reply(command, &self.ask(command), expected);
        }
    }

    #[track_caller]
    fn check_pipelined(&mut self, transcript: &str) {
        let replies = self.pipeline(steps(transcript).map(|(command, _)| words(command)));
        for ((command, expected), reply) in steps(transcript).zip(&replies) {
            assert_reply(command, reply, expected);
        }
    }

    #[track_caller]
    fn figure(&mut self, name: &str) -> usize {
        self.info("all", name).unwrap_or_else(|| panic!("INFO lacks {name}")).parse().unwrap()
    }

    fn fill(&mut self, prefix: &str, count: usize, len: usize, options: &str) -> usize {
        let value = "v".repeat(len);
        let keys: Vec<_> = (0..count).map(|number| format!("{prefix}:{number}")).collect();
        let replies = keys.chunks((MB / len).clamp(1, 1000)).flat_map(|keys| {
            self.pipeline(keys.iter().map(|key| [vec!["SET", key, &value], words(options)].concat()))
        });
        replies.filter(|reply| *reply == Reply::ok()).count()
    }
}
