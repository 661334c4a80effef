//! CLIENT TRACKING, CACHING, GETREDIR and TRACKINGINFO.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::exec::call::{Call, integer, word};
use crate::exec::fail::{Done, Fail, SYNTAX, quoted};
use crate::state::events::channels::{Name, cost};
use crate::state::events::tracking::{Mode, Redirect, Tracker};

/// Every change is compared with every prefix.
const MOST_PREFIXES: usize = 1024;
const LONGEST_PREFIX: usize = 1024;

#[derive(Default)]
struct Options<'a> {
    redirect: Option<Redirect>,
    prefixes: Vec<&'a [u8]>,
    broadcasts: bool,
    opts_in: bool,
    opts_out: bool,
    skips_own: bool,
}

impl<'a> Options<'a> {
    fn parse(call: &Call<'a, '_>) -> Result<Self, Fail> {
        let mut options = Self::default();
        let mut rest = call.args[3..].iter().copied();
        while let Some(option) = rest.next() {
            match word(option).as_slice() {
                b"bcast" => options.broadcasts = true,
                b"optin" => options.opts_in = true,
                b"optout" => options.opts_out = true,
                b"noloop" => options.skips_own = true,
                b"prefix" => options.prefixes.push(rest.next().ok_or(SYNTAX)?),
                b"redirect" => {
                    let id = rest.next().ok_or(SYNTAX)?;
                    if options.redirect.is_some() {
                        return Err(Fail::fixed("ERR A client can only redirect to a single other client"));
                    }
                    let id = integer(id)? as u64;
                    let client = call.server.clients.list().into_iter().find(|client| client.id == id);
                    let client =
                        client.ok_or(Fail::fixed("ERR The client ID you want redirect to does not exist"))?;
                    options.redirect = Some(Redirect { id, client: Arc::downgrade(&client) });
                }
                _ => return Err(SYNTAX),
            }
        }
        Ok(options)
    }

    fn mode(&self, current: Option<Mode>) -> Result<Mode, Fail> {
        let refuse = |text| Err(Fail::fixed(text));
        if !self.broadcasts && !self.prefixes.is_empty() {
            return refuse("ERR PREFIX option requires BCAST mode to be enabled");
        }
        if current.is_some_and(|mode| (mode == Mode::Broadcast) != self.broadcasts) {
            return refuse(
                "ERR You can't switch BCAST mode on/off before disabling tracking for this client, and then \
                 re-enabling it with a different mode.",
            );
        }
        match (self.broadcasts, self.opts_in, self.opts_out, current) {
            (true, false, false, _) => Ok(Mode::Broadcast),
            (true, ..) => refuse("ERR OPTIN and OPTOUT are not compatible with BCAST"),
            (_, true, true, _) => refuse("ERR You can't specify both OPTIN mode and OPTOUT mode"),
            (_, true, _, Some(Mode::OptOut)) | (_, _, true, Some(Mode::OptIn)) => refuse(
                "ERR You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and then \
                 re-enabling it with a different mode.",
            ),
            (_, true, ..) => Ok(Mode::OptIn),
            (_, _, true, _) => Ok(Mode::OptOut),
            _ => Ok(Mode::Reads),
        }
    }

    /// Those that the client `had`, and the new ones.
    fn prefixes(&self, mut had: BTreeSet<Name>) -> Result<BTreeSet<Name>, Fail> {
        let given = &self.prefixes;
        if had.len() + given.len() > MOST_PREFIXES || given.iter().any(|prefix| prefix.len() > LONGEST_PREFIX)
        {
            return Err(Fail::new(format!(
                "ERR a client may track at most {MOST_PREFIXES} prefixes, of at most {LONGEST_PREFIX} bytes each"
            )));
        }
        for (index, prefix) in given.iter().enumerate() {
            let existing = had.iter().map(|other| ("an existing", &**other));
            let mut others =
                existing.chain(given[index + 1..].iter().map(|&other| ("another provided", other)));
            if let Some((which, other)) =
                others.find(|(_, other)| other.starts_with(prefix) || prefix.starts_with(other))
            {
                return Err(Fail::new(format!(
                    "ERR Prefix '{}' overlaps with {which} prefix '{}'. Prefixes for a single client must not overlap.",
                    quoted(prefix),
                    quoted(other)
                )));
            }
        }
        had.extend(given.iter().map(|&prefix| Name::from(prefix)));
        if self.broadcasts && given.is_empty() {
            had.insert(Name::default());
        }
        Ok(had)
    }
}

pub(super) fn tracking(call: &mut Call) -> Done {
    let options = Options::parse(call)?;
    match word(call.args[2]).as_slice() {
        b"on" => start(call, options)?,
        b"off" => stop(call),
        _ => return Err(SYNTAX),
    }
    call.out.ok();
    Ok(())
}

fn start(call: &mut Call, options: Options) -> Done {
    let events = &call.server.observed.events;
    let client = Arc::clone(&call.connection.client);
    let mode = options.mode(call.connection.tracking.mode)?;
    let had = events.tracking.registry.lock().tracker(client.id).map(|tracker| tracker.prefixes.clone());
    let prefixes = options.prefixes(had.unwrap_or_default())?;
    let tracker = Tracker {
        _charge: call.server.make_buffer_room(&client, prefixes.iter().map(|prefix| cost(prefix)).sum())?,
        _interest: call.server.shield.store().interest(),
        client,
        mode,
        skips_own: options.skips_own,
        redirect: options.redirect,
        is_broken: Cell::new(false),
        prefixes,
    };
    if let Some(relay) = &mut call.connection.relay {
        relay.track(Some(tracker.options().into()));
    }
    call.connection.register(call.server);
    call.connection.tracking.mode = Some(mode);
    events.tracking.insert(tracker);
    Ok(())
}

pub(super) fn stop(call: &mut Call) {
    let connection = &mut *call.connection;
    connection.tracking.is_excepted = false;
    if connection.tracking.mode.take().is_some() {
        call.server.observed.events.tracking.remove(connection.client.id);
        if let Some(relay) = &mut connection.relay {
            relay.track(None);
        }
    }
}

pub(super) fn caching(call: &mut Call) -> Done {
    let tracking = &mut call.connection.tracking;
    let refusal = match (word(call.args[2]).as_slice(), tracking.mode) {
        (_, None) => {
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled"
        }
        (b"yes", Some(Mode::OptIn)) | (b"no", Some(Mode::OptOut)) => {
            tracking.is_excepted = true;
            call.out.ok();
            return Ok(());
        }
        (b"yes", _) => "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.",
        (b"no", _) => "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.",
        _ => return Err(SYNTAX),
    };
    Err(Fail::fixed(refusal))
}

pub(super) fn getredir(call: &mut Call) -> Done {
    let status = call.server.observed.events.tracking.status(call.connection.client.id);
    call.out.integer(status.map_or(-1, |status| status.redirect as i64));
    Ok(())
}

pub(super) fn trackinginfo(call: &mut Call) -> Done {
    let mut flags = vec!["off"];
    let mut prefixes = BTreeSet::new();
    let is_excepted = call.connection.tracking.is_excepted;
    if let Some(tracker) =
        call.server.observed.events.tracking.registry.lock().tracker(call.connection.client.id)
    {
        let all = [
            ("on", true),
            ("bcast", tracker.mode == Mode::Broadcast),
            ("optin", tracker.mode == Mode::OptIn),
            ("caching-yes", tracker.mode == Mode::OptIn && is_excepted),
            ("optout", tracker.mode == Mode::OptOut),
            ("caching-no", tracker.mode == Mode::OptOut && is_excepted),
            ("noloop", tracker.skips_own),
            ("broken_redirect", tracker.is_broken.get()),
        ];
        flags = all.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).collect();
        prefixes.clone_from(&tracker.prefixes);
    }
    call.out.map(3);
    call.out.bulk("flags");
    call.out.set(flags.len());
    for flag in flags.iter() {
        call.out.bulk(flag);
    }
    call.out.bulk("redirect");
    getredir(call)?;
    call.out.bulk("prefixes");
    call.out.array(prefixes.len());
    for prefix in prefixes.iter() {
        call.out.bulk(prefix);
    }
    Ok(())
}
