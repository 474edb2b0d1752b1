//! Draws where a failover's time goes, as an SVG picture.

use std::fmt::Write;

use anyhow::Result;

use super::failover::{CASES, STEPS, TOTAL};
use super::figure::Figure;

/// Who takes each step, by the start of its name. The colours stay apart for the colour-blind.
const OWNERS: [(&str, &str); 5] = [
    ("silence", "#bbbbbb"),
    ("Picket", "#d55e00"),
    ("csi-addons", "#009e73"),
    ("Kubernetes", "#0072b2"),
    ("kubelet", "#56b4e9"),
];
const MARGIN: f64 = 12.0;
const LONGEST_BAR: f64 = 640.0;
const ROW: f64 = 52.0;

pub fn draw(figures: &[Figure]) -> Result<String> {
    let mut totals: Vec<_> =
        figures.iter().filter(|it| it.measure == TOTAL && CASES.contains(&&*it.case)).collect();
    totals.sort_by(|a, b| a.median.total_cmp(&b.median));
    let scale = LONGEST_BAR / totals.iter().map(|total| total.median).fold(0.0, f64::max);
    let legend = MARGIN + ROW * totals.len() as f64;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 700 {}' font-family='sans-serif' font-size='14'>\n\
         <title>Median seconds from a power cut to the first write on the new node</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n",
        legend + 30.0
    );
    let block = |x: f64, y: f64, width: f64, height: f64, colour: &str| {
        format!("<rect x='{x:.1}' y='{y}' width='{width:.1}' height='{height}' fill='{colour}'/>\n")
    };
    for (row, total) in (0..).zip(totals) {
        let (mut x, y) = (MARGIN, MARGIN + ROW * f64::from(row));
        writeln!(
            svg,
            "<text x='{x}' y='{}'>{}: {:.1} s</text>",
            y + 12.0,
            total.case,
            total.median
        )?;
        for step in
            figures.iter().filter(|it| it.case == total.case && STEPS.contains(&&*it.measure))
        {
            let owner = OWNERS.iter().find(|(owner, _)| step.measure.starts_with(owner));
            let width = step.median.max(0.0) * scale;
            svg += &block(x, y + 18.0, width, 22.0, owner.map_or("black", |owner| owner.1));
            x += width;
        }
    }
    for (column, (owner, colour)) in (0..).zip(OWNERS) {
        let x = MARGIN + 120.0 * f64::from(column);
        svg += &block(x, legend + 4.0, 14.0, 14.0, colour);
        writeln!(svg, "<text x='{}' y='{}'>{owner}</text>", x + 20.0, legend + 16.0)?;
    }
    Ok(svg + "</svg>\n")
}
