//! The `picket.dev/` keys that people put on Nodes and pods, as labels or as annotations.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use picket_api::failover_policy::{EXCLUDE, MOVE, PAUSED_UNTIL};
use picket_daemon::clip;

const PREFIX: &str = "picket.dev/";
/// Anyone who can create a pod chooses these, and they end up in a condition.
const MOST_UNKNOWN: usize = 4;
const LONGEST_QUOTE: usize = 80;

fn values<'m>(metadata: &'m ObjectMeta, key: &str) -> impl Iterator<Item = &'m String> + Clone {
    [&metadata.annotations, &metadata.labels].map(|it| it.as_ref()?.get(key)).into_iter().flatten()
}

fn is(value: &str, word: &str) -> bool {
    value.trim().eq_ignore_ascii_case(word)
}

/// A misspelt `true` errs on the side of doing nothing.
pub fn opts_out(value: &str) -> bool {
    !is(value, "false")
}

pub fn is_excluded(metadata: &ObjectMeta, key: &str) -> bool {
    values(metadata, key).any(|value| opts_out(value))
}

/// As it was typed, unless it is `false`. If the two forms disagree, the one that moves nothing counts.
pub fn move_value(metadata: &ObjectMeta) -> Option<String> {
    let value = values(metadata, MOVE).min_by_key(|it| (!is(it, "false"), is(it, "true")));
    value.filter(|it| !is(it, "false")).cloned()
}

/// As it was typed. Of two, the one that pauses longer counts, and one that is no time never ends.
pub fn paused_until(metadata: &ObjectMeta) -> Option<String> {
    let end = |it: &&String| it.trim().parse().unwrap_or(Timestamp::MAX);
    values(metadata, PAUSED_UNTIL).max_by_key(end).cloned()
}

/// What is wrong with each key or value that Picket does not know on this kind of object.
pub fn unknown(metadata: &ObjectMeta, known: [&str; 2]) -> Vec<String> {
    let all = metadata.annotations.iter().chain(&metadata.labels).flatten();
    let ours = all.filter(|(key, _)| key.get(..PREFIX.len()).is_some_and(|it| is(it, PREFIX)));
    let complaint = |(key, value): (&String, &String)| {
        let is_boolean = is(value, "true") || is(value, "false");
        let value = clip(value, LONGEST_QUOTE);
        match key.as_str() {
            key if !known.contains(&key) => Some(format!(
                "{}, which has no effect there; the keys are {}",
                clip(key, LONGEST_QUOTE),
                known.join(" and ")
            )),
            EXCLUDE if !is_boolean => {
                Some(format!("{key}={value:?}, which counts as true; write true or false"))
            }
            MOVE if !is_boolean => {
                Some(format!("{key}={value:?}, which moves nothing; write true or false"))
            }
            PAUSED_UNTIL if value.trim().parse::<Timestamp>().is_err() => Some(format!(
                "{key}={value:?}, which is no time and so never ends; write one such as 20300131T180000Z"
            )),
            _ => None,
        }
    };
    ours.filter_map(complaint).take(MOST_UNKNOWN).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with(key: &str, annotation: Option<&str>, label: Option<&str>) -> ObjectMeta {
        let [annotations, labels] = [annotation, label].map(|it| it.map(|it| json!({key: it})));
        serde_json::from_value(json!({"annotations": annotations, "labels": labels})).unwrap()
    }

    #[test]
    fn either_form_counts_and_of_two_the_one_that_does_less() {
        for (one, other, excludes, moves) in [
            (Some("true"), None, true, Some("true")),
            (Some(" False "), None, false, None),
            (Some("true"), Some("false"), true, None),
            (Some("true"), Some("yes"), true, Some("yes")),
        ] {
            for (annotation, label) in [(one, other), (other, one)] {
                assert_eq!(is_excluded(&with(EXCLUDE, annotation, label), EXCLUDE), excludes);
                assert_eq!(move_value(&with(MOVE, annotation, label)).as_deref(), moves);
            }
        }
        let (early, late) = (Some("2030-01-01T00:00:00Z"), Some("20310101T000000Z"));
        assert_eq!(paused_until(&with(PAUSED_UNTIL, early, late)).as_deref(), late);
        assert_eq!(paused_until(&with(PAUSED_UNTIL, Some("soon"), late)).unwrap(), "soon");
    }

    #[test]
    fn only_what_picket_does_not_know_is_named() {
        let on_node = |key, value| unknown(&with(key, None, Some(value)), [EXCLUDE, PAUSED_UNTIL]);
        for (key, value) in
            [("picket.dev/exlude", "true"), (MOVE, "true"), (EXCLUDE, "no"), (PAUSED_UNTIL, "2h")]
        {
            assert!(on_node(key, value)[0].starts_with(key), "{key}");
        }
        for (key, value) in
            [(EXCLUDE, "True"), (PAUSED_UNTIL, "20300131T180000Z"), ("a.picket.dev/b", "")]
        {
            assert_eq!(on_node(key, value), [""; 0]);
        }
    }
}
