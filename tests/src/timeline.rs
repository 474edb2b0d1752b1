//! Draws the steps of one failover as an SVG picture.

use std::fmt::Write;

use anyhow::Result;

const WIDTH: f64 = 700.0;
const MARGIN: f64 = 12.0;
const LABELS: f64 = 200.0;
/// Room for the figure after the longest bar.
const FIGURE: f64 = 60.0;
const ROW: f64 = 26.0;

/// Each step is a name and its seconds from the power cut. Its bar begins where the last one ended.
pub(crate) fn draw(steps: &[(String, f64)]) -> Result<String> {
    let longest = steps.iter().map(|(_, seconds)| *seconds).fold(f64::EPSILON, f64::max);
    let scale = (WIDTH - LABELS - FIGURE) / longest;
    let height = 2.0 * MARGIN + ROW * (steps.len() + 1) as f64;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' font-size='14'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='{MARGIN}' y='{}' font-weight='bold'>Seconds from a power cut, on default settings</text>\n",
        MARGIN + 14.0
    );
    let mut start = LABELS;
    for (row, (name, seconds)) in (1..).zip(steps) {
        let (top, end) = (MARGIN + ROW * f64::from(row), LABELS + seconds * scale);
        let (baseline, width) = (top + 14.0, (end - start).max(2.0));
        writeln!(
            svg,
            "<text x='{MARGIN}' y='{baseline}'>{name}</text>\
             <rect x='{start:.1}' y='{top}' width='{width:.1}' height='18' fill='#0072b2'/>\
             <text x='{:.1}' y='{baseline}'>{seconds:.1}</text>",
            end + 8.0
        )?;
        start = end;
    }
    Ok(svg + "</svg>\n")
}
