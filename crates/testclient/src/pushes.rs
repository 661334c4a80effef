//! Reading replies together with the messages that are pushed between them.

use crate::{Client, Transport, show, words};

pub fn resp3<T: Transport>(mut client: Client<T>) -> Client<T> {
    client.call(["HELLO", "3"]);
    client
}

/// Sends commands, separated by `;` or line ends, without waiting for replies.
pub fn send_all(client: &mut Client<impl Transport>, commands: &str) {
    for command in commands.split([';', '\n']).map(words).filter(|words| !words.is_empty()) {
        client.send(command);
    }
}

/// Sends a PING, and gives every reply and message that comes before its answer.
pub fn received(client: &mut Client<impl Transport>) -> Vec<String> {
    client.send(["PING", "over"]);
    let is_last = |reply: &String| reply == "'over'" || reply == "['pong', 'over']";
    std::iter::repeat_with(|| show(&client.read())).take_while(|reply| !is_last(reply)).collect()
}

/// [`send_all`], and then [`received`].
pub fn exchange(client: &mut Client<impl Transport>, commands: &str) -> Vec<String> {
    send_all(client, commands);
    received(client)
}

/// The message that CLIENT TRACKING sends for a key, as [`show`] writes it.
pub fn invalidation(key: &str) -> String {
    format!(">['invalidate', ['{key}']]")
}
