//! What COMMAND and HELP say of each command agrees with its row.

use fastrand::Rng;
use tidewall_testclient::{Reply, Talk, show};

use crate::rig::{Client, start};

fn names(client: &mut Client) -> Vec<String> {
    client.ask("COMMAND LIST").items().iter().map(|name| name.text().to_owned()).collect()
}

fn list<'r>(map: &'r Reply, name: &str) -> &'r [Reply] {
    map.field(name).map(Reply::items).unwrap_or_default()
}

fn has_flag(map: &Reply, flag: &str) -> bool {
    list(map, "flags").iter().any(|known| known.text() == flag)
}

/// Adds words that the argument allows. Each key is named `keyN`, and a count of keys is left as `numkeys`.
fn spell(argument: &Reply, rng: &mut Rng, words: &mut Vec<String>) {
    if has_flag(argument, "optional") && rng.bool() {
        return;
    }
    let parts = list(argument, "arguments");
    for turn in 0..if has_flag(argument, "multiple") { 2 } else { 1 } {
        let token = argument.field("token").filter(|_| turn == 0 || has_flag(argument, "multiple_token"));
        words.extend(token.map(|token| token.text().to_owned()));
        match argument.field("type").unwrap().text() {
            "pure-token" => {}
            "block" => parts.iter().for_each(|part| spell(part, rng, words)),
            "oneof" => spell(&parts[rng.usize(..parts.len())], rng, words),
            "key" => words.push(format!("key{}", words.len())),
            _ => words.push(argument.field("name").unwrap().text().to_owned()),
        }
    }
}

/// Finds a request's keys as a client does, by one specification.
fn keys_by(spec: &Reply, request: &[String]) -> Vec<String> {
    let [begin, find] =
        ["begin_search", "find_keys"].map(|step| spec.field(step).unwrap().field("spec").unwrap());
    let number = |map: &Reply, name| map.field(name).map(Reply::int);
    let after_keyword = || {
        let from = number(begin, "startfrom")? as usize;
        let keyword = begin.field("keyword")?.text();
        Some(request.iter().enumerate().skip(from).find(|(_, word)| *word == keyword)?.0 as i64 + 1)
    };
    let Some(mut first) = number(begin, "index").or_else(after_keyword) else { return Vec::new() };
    let step = number(find, "keystep").unwrap();
    let len = request.len() as i64;
    let last = match (number(find, "lastkey"), number(find, "limit")) {
        (Some(last @ 0..), _) => first + last,
        (Some(last), Some(0)) => len + last,
        (Some(last), limit) => first + (len - first) / limit.unwrap() + last,
        (None, _) => {
            let count: i64 = request[first as usize].parse().unwrap();
            first += number(find, "firstkey").unwrap();
            first + (count - 1) * step
        }
    };
    (first..=last).step_by(step as usize).map(|position| request[position as usize].clone()).collect()
}

#[test]
fn every_syntax_line_gives_requests_whose_keys_the_row_and_the_specifications_find() {
    let node = start("");
    let mut client = node.client();
    let rng = &mut Rng::with_seed(1);
    for name in names(&mut client) {
        let docs = client.call(["COMMAND", "DOCS", &name]);
        let docs = docs.field(&name).unwrap();
        assert!(docs.field("since").is_some(), "{name} has no line in commands/reference/groups");
        let info = client.call(["COMMAND", "INFO", &name]);
        let [_, arity, .., specs, subcommands] = info.items()[0].items() else { panic!("{info:?}") };
        // MIGRATE is not offered, and its row knows only one of its two forms.
        if !subcommands.items().is_empty() || name == "migrate" {
            continue;
        }
        for _ in 0..20 {
            let mut request: Vec<_> = name.split('|').map(str::to_owned).collect();
            list(docs, "arguments").iter().for_each(|argument| spell(argument, rng, &mut request));
            let is_key =
                |word: &&String| word.strip_prefix("key").is_some_and(|rest| rest.parse::<u8>().is_ok());
            let keys: Vec<_> = request.iter().filter(is_key).cloned().collect();
            if let Some(position) = request.iter().position(|word| word == "numkeys") {
                request[position] = request[position..].iter().filter(is_key).count().to_string();
            }
            let len = request.len() as i64;
            assert!(len == arity.int() || (-len..0).contains(&arity.int()), "{request:?}");

            let found =
                client.call(["COMMAND", "GETKEYS"].into_iter().chain(request.iter().map(String::as_str)));
            if found.error_code().is_some() {
                assert!(
                    keys.is_empty() && show(&found).contains("no key arguments"),
                    "{request:?}: {found:?}"
                );
                continue;
            }
            assert_eq!(found.items().iter().map(Reply::text).collect::<Vec<_>>(), keys, "{request:?}");
            if !show(specs).contains("unknown") {
                let by_specs: Vec<_> =
                    specs.items().iter().flat_map(|spec| keys_by(spec, &request)).collect();
                assert_eq!(by_specs, keys, "{request:?}");
            }
        }
    }
}

#[test]
fn help_shows_every_subcommand_with_its_arguments() {
    let node = start("");
    let mut client = node.client();
    for name in names(&mut client).iter().filter(|name| !name.starts_with("cluster")) {
        let Some((parent, subcommand)) = name.split_once('|') else { continue };
        let help = client.call([parent, "HELP"]);
        let is_its_line = |line: &Reply| line.text().split(' ').next() == Some(&subcommand.to_uppercase());
        assert!(help.items().iter().any(is_its_line), "{name}");
    }
    assert!(show(&client.ask("MEMORY HELP")).contains("+USAGE key [SAMPLES count], "));
}
