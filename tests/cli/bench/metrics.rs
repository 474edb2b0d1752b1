//! Reads Prometheus' text format, as far as the benchmarks need it.

/// The sum of a metric's series that have all of these labels, each written as `name="value"`.
pub fn sum(text: &str, metric: &str, labels: &[&str]) -> f64 {
    let value = |line: &str| {
        let (series, value) = line.strip_prefix(metric)?.rsplit_once(' ')?;
        let own: Vec<_> = series.trim_matches(['{', '}']).split(',').collect();
        let is_it = (series.is_empty() || series.starts_with('{'))
            && labels.iter().all(|label| own.contains(label));
        value.parse::<f64>().ok().filter(|_| is_it)
    };
    text.lines().filter_map(value).fold(0.0, |sum, value| sum + value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_and_whole_labels_match() {
        let text = "a 1\na_b 10\na{x=\"1\",y=\"2\"} 100\na{xx=\"1\"} 1000\n";
        assert_eq!([sum(text, "a", &[]), sum(text, "a", &["x=\"1\""])], [1101.0, 100.0]);
    }
}
