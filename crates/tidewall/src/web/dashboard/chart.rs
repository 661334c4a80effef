//! Charts, which plotters draws as SVG and the style sheet colours.

use std::error::Error;
use std::iter::{once, zip};

use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use super::format;

/// As in the style sheet.
const HEIGHT: u32 = 190;
/// Values are plotted as this many parts of the axis.
const PARTS: i64 = 10_000;
const MINUTE: u64 = 60_000;
/// A short history is shown on the first of these that holds it, so that a new server's charts are not bare.
const SPANS: [u64; 6] = [MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE, 30 * MINUTE, 60 * MINUTE];

/// A color's number in the style sheet. It is drawn as the blue channel of a shape, which the style sheet selects
/// on.
#[derive(Clone, Copy)]
pub(super) struct Color(u8);

impl Color {
    pub const GREY: Self = Self(0);
    pub const TEAL: Self = Self(1);
    pub const BLUE: Self = Self(2);
    pub const VIOLET: Self = Self(3);
    pub const AMBER: Self = Self(4);
    pub const GREEN: Self = Self(5);
    pub const ORANGE: Self = Self(6);
    pub const PINK: Self = Self(7);
    pub const RED: Self = Self(8);

    /// For series that have no colour of their own.
    pub fn nth(index: usize) -> Self {
        Self(1 + (index % 8) as u8)
    }

    pub fn class(self) -> String {
        format!("ink-{}", self.0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Count,
    Bytes,
    Millis,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Count => format::count(value),
            Self::Bytes => format::bytes(value),
            Self::Millis => format::millis(value),
        }
    }

    /// The least round number that holds `peak`, and has a round half.
    fn top_for(self, peak: f64) -> f64 {
        if self == Self::Bytes {
            return peak.max(2048.0).log2().ceil().exp2();
        }
        let decade = 10_f64.powf(peak.max(1.0).log10().floor());
        [1.0, 2.0, 3.0, 4.0, 6.0, 8.0]
            .map(|digit| digit * decade)
            .into_iter()
            .find(|&top| top >= peak)
            .unwrap_or(10.0 * decade)
    }
}

/// What the positions along a chart are.
enum Axis {
    /// Milliseconds from now.
    Time,
    /// Places in a list of sizes, one of which is marked.
    Sizes { bytes: Vec<u64>, marked: i64 },
}

impl Axis {
    fn show(&self, position: i64) -> String {
        match self {
            Self::Time if position == 0 => "now".into(),
            Self::Time => {
                format!("{}{}", if position < 0 { '−' } else { '+' }, format::period(position.unsigned_abs()))
            }
            Self::Sizes { bytes, .. } => format::bytes(bytes[position as usize] as f64),
        }
    }
}

struct Shape {
    color: Color,
    is_filled: bool,
    points: Vec<(i64, f64)>,
}

#[must_use]
pub(super) struct Chart {
    width: u32,
    unit: Unit,
    axis: Axis,
    /// Positions along the axis, as are the two below.
    range: (i64, i64),
    ticks: Vec<i64>,
    positions: Vec<i64>,
    /// The top of the areas so far, at each moment.
    stacked: Vec<f64>,
    shapes: Vec<Shape>,
}

impl Chart {
    /// Series have a value for each of `times`, which end with the present.
    pub fn of_past(width: u32, unit: Unit, times: &[u64]) -> Self {
        let first = times.first().copied().unwrap_or(0);
        let last = times.last().copied().unwrap_or(0);
        let holds = |&span: &u64| span + span / 20 >= last.saturating_sub(first);
        let span = SPANS.into_iter().find(holds).unwrap_or(60 * MINUTE) as i64;
        let steps = if span == 5 * MINUTE as i64 { 5 } else { 2 };
        Self {
            width,
            unit,
            axis: Axis::Time,
            range: (-span, 0),
            ticks: (0..=steps).map(|step| -span * step / steps).collect(),
            positions: times.iter().map(|&time| time as i64 - last as i64).collect(),
            stacked: vec![0.0; times.len()],
            shapes: Vec::new(),
        }
    }

    /// A bar for each coming step of time.
    pub fn of_future(width: u32, step_ms: u64, color: Color, counts: &[u64]) -> Self {
        let step = step_ms as i64;
        let span = (step_ms * counts.len() as u64).max(MINUTE) as i64;
        let bar = |(index, &count): (i64, &u64)| {
            let left = index * step;
            let right = index * step + step * 5 / 6;
            let top = count as f64;
            Shape {
                color,
                is_filled: true,
                points: vec![(left, 0.0), (left, top), (right, top), (right, 0.0)],
            }
        };
        let shapes = zip(0.., counts).filter(|&(_, &count)| count > 0).map(bar).collect();
        Self {
            range: (0, span),
            ticks: vec![0, span / 2, span],
            shapes,
            ..Self::of_past(width, Unit::Count, &[])
        }
    }

    /// Series have a value for each of `sizes`, which are evenly spaced. A red line marks `present`.
    pub fn of_sizes(width: u32, sizes: &[u64], present: u64) -> Self {
        let places = 0..sizes.len() as i64;
        let marked = sizes.iter().take_while(|&&size| size < present).count() as i64;
        Self {
            axis: Axis::Sizes { bytes: sizes.into(), marked },
            range: (0, places.end - 1),
            ticks: places.clone().filter(|place| place % 2 == marked % 2).collect(),
            positions: places.collect(),
            ..Self::of_past(width, Unit::Count, &[])
        }
    }

    /// An area on top of the earlier ones.
    pub fn area(mut self, color: Color, values: impl IntoIterator<Item = impl Into<f64>>) -> Self {
        let below = self.stacked.clone();
        for (top, value) in zip(&mut self.stacked, values) {
            *top += value.into();
        }
        if self.stacked != below {
            let edge = |heights: Vec<f64>| zip(self.positions.clone(), heights);
            let points = edge(self.stacked.clone()).chain(edge(below).rev()).collect();
            self.shapes.push(Shape { color, is_filled: true, points });
        }
        self
    }

    /// A line that breaks where there is no value.
    pub fn line(mut self, color: Color, values: impl IntoIterator<Item = Option<f64>>) -> Self {
        let points: Vec<_> =
            zip(&self.positions, values).map(|(&position, value)| Some((position, value?))).collect();
        for segment in points.split(Option::is_none).filter(|segment| !segment.is_empty()) {
            // With its first point twice, a segment of one point is drawn as a dot.
            let points = once(&segment[0]).chain(segment).flatten().copied().collect();
            self.shapes.push(Shape { color, is_filled: false, points });
        }
        self
    }

    /// A red line across, unless it is so far above the rest as to flatten it.
    pub fn limit(mut self, limit: Option<f64>) -> Self {
        if let Some(limit) = limit.filter(|&limit| limit <= 8.0 * self.peak()) {
            let points = vec![(self.range.0, limit), (self.range.1, limit)];
            self.shapes.push(Shape { color: Color::RED, is_filled: false, points });
        }
        self
    }

    /// `label` is for screen readers. `if_empty` is shown when there is nothing to draw.
    pub fn render(&self, label: &str, if_empty: &str) -> Markup {
        let mut svg = String::new();
        self.draw(&mut svg).expect("drawing into a string cannot fail");
        html! {
            .chart role="img" aria-label=(label) {
                (PreEscaped(svg))
                @if self.shapes.is_empty() { p.empty { (if_empty) } }
            }
        }
    }

    fn peak(&self) -> f64 {
        self.shapes.iter().flat_map(|shape| &shape.points).map(|point| point.1).fold(0.0, f64::max)
    }

    fn draw<'a>(&self, svg: &'a mut String) -> Result<(), Box<dyn Error + 'a>> {
        let top = self.unit.top_for(self.peak());
        let levels = if self.shapes.is_empty() { vec![0] } else { vec![0, PARTS / 2, PARTS] };
        let canvas = SVGBackend::with_string(svg, (self.width, HEIGHT)).into_drawing_area();
        let mut chart = ChartBuilder::on(&canvas)
            .margin_top(8)
            .margin_right(26)
            .x_label_area_size(22)
            .y_label_area_size(50)
            .build_cartesian_2d(
                (self.range.0..self.range.1).with_key_points(self.ticks.clone()),
                (0..PARTS).with_key_points(levels),
            )?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .axis_style(TRANSPARENT)
            .set_all_tick_mark_size(4)
            .x_label_formatter(&|&position| self.axis.show(position))
            .y_label_formatter(&|&level| self.unit.show(top * level as f64 / PARTS as f64))
            .draw()?;
        for Shape { color, is_filled, points } in &self.shapes {
            let scale = |&(position, value): &(i64, f64)| (position, (value / top * PARTS as f64) as i64);
            let points: Vec<_> = points.iter().map(scale).collect();
            let rgb = RGBColor(0, 0, color.0);
            if *is_filled {
                chart.draw_series(once(Polygon::new(points, rgb)))?;
            } else {
                chart.draw_series(once(PathElement::new(points, rgb)))?;
            }
        }
        if let Axis::Sizes { marked, .. } = self.axis
            && !self.shapes.is_empty()
        {
            chart.draw_series(once(PathElement::new(
                [(marked, 0), (marked, PARTS)],
                RGBColor(0, 0, Color::RED.0),
            )))?;
        }
        Ok(canvas.present()?)
    }
}
