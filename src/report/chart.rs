//! Draws layers of points as an SVG picture that follows the page's light or dark colours.

use plotters::prelude::*;
use serde::Serialize;

use crate::types::text::figure;

const SIZE: (u32, u32) = (440, 290);
/// More than the picture is wide would only make the page larger.
const MOST_POINTS: usize = 500;
/// Stands for the page's text colour.
const INK: RGBColor = RGBColor(1, 1, 1);

/// Each is legible on white and on near-black.
pub type Colour = (u8, u8, u8);
pub const BLUE: Colour = (47, 127, 224);
pub const GREEN: Colour = (23, 156, 107);
pub const ORANGE: Colour = (226, 116, 20);
pub const GREY: Colour = (138, 143, 152);
pub const OTHERS: [Colour; 4] = [BLUE, (163, 103, 220), (217, 79, 133), (176, 148, 16)];

pub type Point = (f64, f64);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    Line,
    Dots,
    Rings,
    /// One point that stands out.
    Mark,
    /// The points are an outline.
    Area,
    /// Each point is a span of x, shaded from top to bottom.
    Spans,
}

pub struct Layer {
    pub label: String,
    pub shape: Shape,
    pub colour: Colour,
    pub points: Vec<Point>,
}

pub struct Axis {
    pub label: String,
    pub scale: Scale,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Fitted,
    FromZero,
    Whole,
    Doublings,
}

#[derive(Serialize)]
pub struct Picture {
    svg: String,
    legend: Vec<Key>,
}

#[derive(Serialize)]
struct Key {
    label: String,
    shape: Shape,
    colour: String,
}

impl Layer {
    pub fn new(
        label: impl Into<String>,
        shape: Shape,
        colour: Colour,
        points: impl IntoIterator<Item = Point>,
    ) -> Layer {
        let is_drawable = |&(x, y): &Point| x.abs() < 1e100 && y.abs() < 1e100;
        let mut points: Vec<Point> = points.into_iter().filter(is_drawable).collect();
        if let (Some(&last), stride @ 2..) = (points.last(), points.len().div_ceil(MOST_POINTS)) {
            points = points.into_iter().step_by(stride).chain([last]).collect();
        }
        Layer { label: label.into(), shape, colour, points }
    }
}

impl Axis {
    pub fn new(label: impl Into<String>, scale: Scale) -> Axis {
        Axis { label: label.into(), scale }
    }

    fn place(&self, value: f64) -> f64 {
        if self.scale == Scale::Doublings { value.max(1.0).log2() } else { value }
    }

    fn range(&self, values: impl Iterator<Item = f64>) -> std::ops::Range<f64> {
        let zero = (self.scale == Scale::FromZero).then_some(0.0);
        let places = values.map(|value| self.place(value)).chain(zero);
        let (low, high) =
            places.fold((f64::MAX, f64::MIN), |(low, high), at| (low.min(at), high.max(at)));
        let least = match self.scale {
            Scale::Whole | Scale::Doublings => 0.6,
            _ if high == 0.0 && low == 0.0 => 1.0,
            _ => (0.01 * high.abs().max(low.abs())).max(1e-9),
        };
        let margin = (0.05 * (high - low)).max(least).max(1e-6 * high.abs());
        (if zero == Some(low) { low } else { low - margin })..high + margin
    }

    fn tick(&self, place: f64) -> String {
        match self.scale {
            Scale::Whole | Scale::Doublings if (place - place.round()).abs() > 1e-6 => {
                String::new()
            }
            Scale::Doublings => format!("{:.0}", place.round().exp2()),
            // Ticks come with the dust of repeated addition.
            _ => figure((place * 1e9).round() / 1e9, 5),
        }
    }
}

/// Draws the chart, if there is anything to draw.
pub fn draw(x: &Axis, y: &Axis, mut layers: Vec<Layer>) -> Option<Picture> {
    layers.retain(|layer| !layer.points.is_empty());
    let points = || {
        layers.iter().filter(|layer| layer.shape != Shape::Spans).flat_map(|layer| &layer.points)
    };
    points().next()?;
    let (across, up) =
        (x.range(points().map(|point| point.0)), y.range(points().map(|point| point.1)));

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin_top(8).margin_right(16).x_label_area_size(44).y_label_area_size(62);
        let mut chart = builder.build_cartesian_2d(across.clone(), up.clone()).ok()?;
        let font = ("sans-serif", 16).into_font().color(&INK);
        chart
            .configure_mesh()
            .x_labels(if x.scale == Scale::Doublings { 8 } else { 7 })
            .y_labels(7)
            .max_light_lines(0)
            .bold_line_style(INK.mix(0.1))
            .axis_style(INK.mix(0.4))
            .label_style(font.clone())
            .axis_desc_style(font)
            .x_desc(&x.label)
            .y_desc(&y.label)
            .x_label_formatter(&|&place| x.tick(place))
            .y_label_formatter(&|&place| y.tick(place))
            .draw()
            .ok()?;
        for Layer { shape, colour: (red, green, blue), points, .. } in &layers {
            let colour = RGBColor(*red, *green, *blue);
            let placed = points.iter().map(|point| (x.place(point.0), y.place(point.1)));
            let circles = |radius: i32, style: ShapeStyle| {
                placed.clone().map(move |at| Circle::new(at, radius, style))
            };
            let span = |&(from, to): &Point| {
                // Spans do not widen the axis, and plotters overflows on what lies far off it.
                let [from, to] = [from, to].map(|at| at.max(across.start).min(across.end));
                Rectangle::new([(from, up.start), (to, up.end)], colour.mix(0.2).filled())
            };
            let drawn = match shape {
                Shape::Line => {
                    chart.draw_series(LineSeries::new(placed.clone(), colour.stroke_width(2)))
                }
                Shape::Dots => chart.draw_series(circles(3, colour.mix(0.75).filled())),
                Shape::Rings => chart.draw_series(circles(4, colour.stroke_width(2))),
                Shape::Mark => chart.draw_series(circles(7, colour.filled())),
                Shape::Area => chart.draw_series([Polygon::new(
                    placed.clone().collect::<Vec<_>>(),
                    colour.mix(0.2),
                )]),
                Shape::Spans => chart.draw_series(points.iter().map(span)),
            };
            drawn.ok()?;
        }
        area.present().ok()?;
    }
    let key = |Layer { label, shape, colour: (red, green, blue), .. }| Key {
        label,
        shape,
        colour: format!("#{red:02x}{green:02x}{blue:02x}"),
    };
    let legend = layers.into_iter().filter(|layer| !layer.label.is_empty()).map(key).collect();
    Some(Picture { svg: svg.replace("#010101", "currentColor"), legend })
}
