//! Writes each metric in one call.

use std::fmt;
use std::time::Duration;

use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use tidewall_shield::LoadTimes;

pub(super) struct MetricWriter<'a>(pub DescriptorEncoder<'a>);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Counter,
    Gauge,
}

#[derive(Clone, Copy)]
pub(super) enum Number {
    Whole(u64),
    Real(f64),
}

impl MetricWriter<'_> {
    pub(super) fn one(
        &mut self,
        kind: Kind,
        name: &str,
        help: &str,
        number: impl Into<Number>,
    ) -> fmt::Result {
        kind.write(self.0.encode_descriptor(name, help, None, kind.into())?, number.into())
    }

    /// Each sample has a value for each label.
    pub(super) fn each<'v, const N: usize>(
        &mut self,
        kind: Kind,
        name: &str,
        help: &str,
        labels: [&str; N],
        samples: impl IntoIterator<Item = ([&'v str; N], impl Into<Number>)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind.into())?;
        for (values, number) in samples {
            let pairs: Vec<_> = labels.into_iter().zip(values.map(escaped)).collect();
            kind.write(family.encode_family(&pairs)?, number.into())?;
        }
        Ok(())
    }

    pub(super) fn histograms<'v>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (&'v str, &'v LoadTimes)>,
    ) -> fmt::Result {
        // The encoder writes the largest number as +Inf.
        let seconds = |bound: Duration| if bound == Duration::MAX { f64::MAX } else { bound.as_secs_f64() };
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (value, times) in samples {
            let buckets: Vec<_> = times.buckets().map(|(bound, count)| (seconds(bound), count)).collect();
            let pair = [(label, value)];
            let sum = times.total().as_secs_f64();
            family.encode_family(&pair)?.encode_histogram::<NoLabelSet>(
                sum,
                times.count(),
                &buckets,
                None,
            )?;
        }
        Ok(())
    }
}

/// The encoder escapes nothing.
fn escaped(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}

impl Kind {
    fn write(self, mut encoder: MetricEncoder, number: Number) -> fmt::Result {
        match (self, number) {
            (_, Number::Real(number)) => encoder.encode_gauge(&number),
            (Self::Gauge, Number::Whole(count)) => encoder.encode_gauge(&count.min(i64::MAX as u64)),
            (Self::Counter, Number::Whole(count)) => {
                encoder.encode_counter::<NoLabelSet, _, u64>(&count, None)
            }
        }
    }
}

impl From<Kind> for MetricType {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Counter => Self::Counter,
            Kind::Gauge => Self::Gauge,
        }
    }
}

impl From<u64> for Number {
    fn from(count: u64) -> Self {
        Self::Whole(count)
    }
}

impl From<usize> for Number {
    fn from(count: usize) -> Self {
        Self::Whole(count as u64)
    }
}

impl From<bool> for Number {
    fn from(truth: bool) -> Self {
        Self::Whole(truth.into())
    }
}

impl From<Duration> for Number {
    fn from(time: Duration) -> Self {
        Self::Real(time.as_secs_f64())
    }
}

impl From<f32> for Number {
    fn from(number: f32) -> Self {
        Self::Real(number.into())
    }
}
