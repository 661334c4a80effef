//! A command as COMMAND INFO and COMMAND DOCS give it.

use tidewall_resp::Output;
use tidewall_spec::{
    ADMIN, BLOCKS, FAST, Flags, GROWS, NO_AUTH, NO_MULTI, NO_SCRIPT, READ, WHILE_BUSY, WRITE,
};

use super::Reference;
use super::key_specs::{Begin, Find, KeySpecification, Span};
use super::syntax::{Argument, Kind, Repeats};
use crate::exec::command::Command;

/// In the order in which Redis lists them. Those that are 0 come from the reference, and not from the row.
const FLAGS: &[(&str, Flags)] = &[
    ("write", WRITE),
    ("readonly", READ),
    ("denyoom", GROWS),
    ("admin", ADMIN),
    ("pubsub", 0),
    ("noscript", NO_SCRIPT),
    ("blocking", BLOCKS),
    ("loading", 0),
    ("stale", 0),
    ("skip_monitor", 0),
    ("skip_slowlog", 0),
    ("asking", 0),
    ("fast", FAST),
    ("no_auth", NO_AUTH),
    ("no_mandatory_keys", 0),
    ("no_async_loading", 0),
    ("no_multi", NO_MULTI),
    ("allow_busy", WHILE_BUSY),
];

pub(in crate::commands) fn describe(command: &Command, out: &mut Output) {
    let reference = Reference::of(command);
    let offset = command.name.split('|').count() as i64;
    let span = Span::of(&reference.key_specs, offset);
    out.array(10);
    out.bulk(command.name);
    out.integer(command.arity);
    let flags = FLAGS.iter().filter(|(name, flag)| command.has(*flag) || reference.has_flag(name));
    set_of_words(flags.map(|(name, _)| *name).chain(span.is_incomplete.then_some("movablekeys")), out);
    for number in [span.first, span.last, span.step] {
        out.integer(number);
    }
    set_of_words(command.categories.iter().map(|category| format!("@{}", category.name())), out);
    out.set(reference.tips.split_whitespace().count());
    for tip in reference.tips.split_whitespace() {
        out.bulk(tip);
    }
    out.set(reference.key_specs.len());
    for spec in &reference.key_specs {
        describe_keys(spec, offset, out);
    }
    match command.subcommands().len() {
        0 => out.set(0),
        len => out.array(len),
    }
    for subcommand in command.subcommands() {
        describe(subcommand, out);
    }
}

pub(in crate::commands) fn set_of_words(words: impl Iterator<Item: AsRef<str>>, out: &mut Output) {
    let words: Vec<_> = words.collect();
    out.set(words.len());
    for word in words {
        out.status(word.as_ref());
    }
}

fn describe_keys(spec: &KeySpecification, offset: i64, out: &mut Output) {
    out.map(3);
    out.bulk("flags");
    set_of_words(spec.usage.flags(), out);
    out.bulk("begin_search");
    match spec.place {
        None => search_step("unknown", None, &[], out),
        Some((Begin::Index(index), _)) => search_step("index", None, &[("index", offset + index)], out),
        Some((Begin::Keyword { keyword, from }, _)) => {
            search_step("keyword", Some(keyword), &[("startfrom", offset + from)], out);
        }
    }
    out.bulk("find_keys");
    match spec.place {
        None => search_step("unknown", None, &[], out),
        Some((_, Find::Range { last, step, limit })) => {
            search_step("range", None, &[("lastkey", last), ("keystep", step), ("limit", limit)], out);
        }
        Some((_, Find::Counted { step })) => {
            search_step("keynum", None, &[("keynumidx", 0), ("firstkey", 1), ("keystep", step)], out);
        }
    }
}

fn search_step(kind: &str, keyword: Option<&str>, numbers: &[(&str, i64)], out: &mut Output) {
    begin_map(&[("type", Some(kind))], 1, out);
    out.bulk("spec");
    begin_map(&[("keyword", keyword)], numbers.len(), out);
    for &(name, number) in numbers {
        out.bulk(name);
        out.integer(number);
    }
}

/// Begins a map with those of `texts` that are present. `more` pairs must follow.
fn begin_map(texts: &[(&str, Option<&str>)], more: usize, out: &mut Output) {
    let present = texts.iter().filter_map(|&(name, text)| Some([name, text?]));
    out.map(present.clone().count() + more);
    for text in present.flatten() {
        out.bulk(text);
    }
}

pub(in crate::commands) fn document(commands: &[&Command], out: &mut Output) {
    out.map(commands.len());
    for command in commands {
        let reference = Reference::of(command);
        let subcommands: Vec<_> = command.subcommands().iter().collect();
        let texts = [
            ("summary", Some(command.summary)),
            ("since", Some(reference.since).filter(|text| !text.is_empty())),
            ("group", Some(reference.group)),
            ("complexity", Some(reference.complexity).filter(|text| !text.is_empty())),
            ("deprecated_since", reference.deprecated_since),
        ];
        let is_deprecated = reference.deprecated_since.is_some();
        let more = [is_deprecated, !reference.arguments.is_empty(), !subcommands.is_empty()];
        out.bulk(command.name);
        begin_map(&texts, more.into_iter().map(usize::from).sum(), out);
        if is_deprecated {
            out.bulk("doc_flags");
            set_of_words(std::iter::once("deprecated"), out);
        }
        document_arguments(&reference.arguments, out);
        if !subcommands.is_empty() {
            out.bulk("subcommands");
            document(&subcommands, out);
        }
    }
}

/// Writes one pair of a map, or none if there are no arguments.
fn document_arguments(arguments: &[Argument], out: &mut Output) {
    if arguments.is_empty() {
        return;
    }
    out.bulk("arguments");
    out.array(arguments.len());
    for argument in arguments {
        let type_name = match argument.kind {
            Kind::Value(name) => name,
            Kind::Token => "pure-token",
            Kind::Block => "block",
            Kind::Choice => "oneof",
        };
        let texts = [
            ("name", Some(argument.name.as_str())),
            ("type", Some(type_name)),
            ("display_text", argument.parts.is_empty().then_some(argument.name.as_str())),
            ("token", argument.token),
        ];
        let flags = [
            ("optional", argument.is_optional),
            ("multiple", argument.repeats != Repeats::Never),
            ("multiple_token", argument.repeats == Repeats::WithToken),
        ];
        let flags: Vec<_> = flags.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect();
        let more = [argument.key_spec.is_some(), !flags.is_empty(), !argument.parts.is_empty()];
        begin_map(&texts, more.into_iter().map(usize::from).sum(), out);
        if let Some(index) = argument.key_spec {
            out.bulk("key_spec_index");
            out.integer(index);
        }
        if !flags.is_empty() {
            out.bulk("flags");
            set_of_words(flags.into_iter(), out);
        }
        document_arguments(&argument.parts, out);
    }
}
