//! Keeps the loop from hammering the API server with an action that fails or has no effect.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::plan::Action;
use crate::time::Moment;

/// Time for the watches to show the effect of an action, or the write that beat it.
const REPEAT_AFTER: Duration = Duration::from_millis(500);
/// A failover may hang on the action, so the backoff stays short.
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);
const FORGET_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Ok,
    /// The object was not as the planner saw it. The next snapshot will show why.
    Conflict,
    Error(String),
}

#[derive(Default)]
pub struct Retries(BTreeMap<String, Try>);

struct Try {
    /// Dropped when the pause is over, as a large cluster has thousands of tries on record.
    action: Option<Box<Action>>,
    outcome: Outcome,
    at: Moment,
    pause: Duration,
}

impl Retries {
    pub fn allows(&self, action: &Action, now: Moment) -> bool {
        self.0.get(&action.key()).is_none_or(|last| {
            let failed = matches!(last.outcome, Outcome::Error(_));
            let is_other = last.action.as_deref() != Some(action);
            now >= last.at + last.pause || (!failed && (is_other || action.is_read()))
        })
    }

    pub fn note(&mut self, action: &Action, outcome: Outcome, at: Moment) {
        let key = action.key();
        let last = self.0.get(&key);
        let mut pause = REPEAT_AFTER;
        if let Outcome::Error(error) = &outcome {
            if last.is_none_or(|last| last.outcome != outcome) {
                tracing::warn!(action = key, error, "an action failed; retrying");
            }
            // The monitors fail while they hold an election, and every failover waits for its end.
            if action.monitor_route().is_none() {
                pause = last.map_or(pause, |last| (last.pause * 2).min(LONGEST_BACKOFF));
            }
        }
        self.0.insert(key, Try { action: Some(Box::new(action.clone())), outcome, at, pause });
    }

    /// The error of each action that is still failing, by its key.
    pub fn failures(&mut self, now: Moment) -> BTreeMap<String, String> {
        self.failures_keeping(now, |_| false)
    }

    pub(crate) fn failures_keeping(
        &mut self,
        now: Moment,
        keep: impl Fn(&str) -> bool,
    ) -> BTreeMap<String, String> {
        self.0.retain(|key, last| now < last.at + FORGET_AFTER || keep(key));
        for last in self.0.values_mut().filter(|last| now >= last.at + last.pause) {
            last.action = None;
        }
        let failure = |(key, last): (&String, &Try)| match &last.outcome {
            Outcome::Error(error) => Some((key.clone(), error.clone())),
            _ => None,
        };
        self.0.iter().filter_map(failure).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(ms: u64) -> Moment {
        Moment::default() + Duration::from_millis(ms)
    }

    fn taint(resource_version: &str) -> Action {
        Action::SetTaints {
            failover: None,
            node: "n1".into(),
            resource_version: resource_version.into(),
            taints: Vec::new(),
        }
    }

    #[test]
    fn a_conflict_is_retried_as_soon_as_the_object_has_changed() {
        let mut retries = Retries::default();
        retries.note(&taint("1"), Outcome::Conflict, at(0));
        assert!(retries.failures(at(1)).is_empty());
        assert!(!retries.allows(&taint("1"), at(1)) && retries.allows(&taint("2"), at(1)));
    }

    #[test]
    fn an_error_backs_off_up_to_a_limit_and_is_reported_until_it_clears() {
        let mut retries = Retries::default();
        (0..10).for_each(|_| retries.note(&taint("1"), Outcome::Error("forbidden".into()), at(0)));
        assert!(!retries.allows(&taint("2"), at(3999)) && retries.allows(&taint("1"), at(4000)));
        assert_eq!(retries.failures(at(1)).into_values().collect::<Vec<_>>(), ["forbidden"]);
        retries.note(&taint("1"), Outcome::Ok, at(4000));
        assert!(retries.failures(at(4001)).is_empty());
    }
}
