//! The requests and connections that the server has refused since the last point.

use std::collections::HashMap;

use crate::format;
use crate::history::{Current, Point};
use crate::sources::increase;
use crate::statistics::Statistics;

#[derive(Default)]
pub(crate) struct RefusalCounters {
    by_code: HashMap<&'static str, u64>,
    rejections: u64,
}

impl RefusalCounters {
    pub fn add(&mut self, statistics: &Statistics, point: &mut Point, current: &mut Current) {
        let earlier = std::mem::take(&mut self.by_code);
        for &(code, ref errors) in &statistics.errors {
            let count = increase(errors.count, earlier.get(code).copied().unwrap_or(0));
            if count > 0.0 {
                point.errors.push((code, count));
                current.last_errors.insert(code, format::cause(&errors.last));
            }
            self.by_code.insert(code, errors.count);
        }
        let rejections = &statistics.rejections;
        point.rejections = increase(rejections.count, self.rejections);
        self.rejections = rejections.count;
        current.last_rejection.clone_from(&rejections.last);
    }
}
