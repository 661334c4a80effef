//! Members in no order: chosen at random, or met by a scan.

use tidewall_resp::Spelling;
use tidewall_store::{Kind, Locked};
use tidewall_types::sorted_set::SortedSet;

use super::{Layout, reply_from};
use crate::commands::collections::sample::Sample;
use crate::commands::collections::scan::{self, Options};
use crate::exec::call::Call;
use crate::exec::fail::Done;

pub(super) fn zrandmember(call: &mut Call, locked: &mut Locked) -> Done {
    let [count, options @ ..] = &call.args[2..] else {
        return reply_from(call, locked, |set, out| match set.len() {
            0 => out.null(),
            len => out.bulk(set.numbered(fastrand::usize(..len)).0),
        });
    };
    let sample = Sample::parse_with(count, options, "withscores")?;
    let replied = call.view::<SortedSet, Done>(locked, 0, |set, out| {
        let (count, numbers) = sample.positions(set.len())?;
        let layout = Layout::of(sample.with_values, out);
        layout.begin(count, out);
        for number in numbers {
            layout.put(set.numbered(number), out);
        }
        Ok(())
    })?;
    if replied.transpose()?.is_none() {
        call.out.array(0);
    }
    Ok(())
}

pub(super) fn zscan(call: &mut Call, locked: &mut Locked) -> Done {
    let cursor = scan::cursor(call.args[2])?;
    let options = &call.args[3..];
    let replied = call.view::<SortedSet, Done>(locked, 0, |set, out| {
        let options = Options::parse(options, Kind::SortedSet)?;
        let mut found = Vec::new();
        let next = set.scan(cursor, options.count, |scored| {
            if options.matches(scored.0) {
                found.push(scored);
            }
        });
        scan::begin_reply(out, next, 2 * found.len());
        for (member, score) in found {
            out.bulk(member);
            out.bulk(Spelling::of(score));
        }
        Ok(())
    })?;
    if replied.transpose()?.is_none() {
        scan::begin_reply(call.out, 0, 0);
    }
    Ok(())
}
