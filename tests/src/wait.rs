//! Waiting for conditions. Every wait has a deadline, and ends early on Ctrl-C.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Most conditions run kubectl, which would take a whole core if it were asked more often.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on a signal fails every wait instead of ending the process, which can then clean up.
pub(crate) fn catch_interrupts() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub(crate) fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Asks until there is an answer or the time is up, even after Ctrl-C.
pub(crate) fn poll<T>(deadline: Duration, mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let answer = ask();
        if answer.is_some() || start.elapsed() >= deadline {
            return answer;
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), LONGEST_PAUSE));
    }
}

/// Waits until `condition` gives a value. An error means "not yet"; the last one is reported.
pub fn wait_for<T>(
    description: &str,
    deadline: Duration,
    mut condition: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let mut last_error = None;
    let answer = poll(deadline, || {
        if let Err(interrupt) = check_interrupt() {
            return Some(Err(interrupt));
        }
        let (value, error) = match condition() {
            Ok(value) => (value, None),
            Err(error) => (None, Some(error)),
        };
        last_error = error;
        value.map(Ok)
    });
    answer.unwrap_or_else(|| {
        let timeout = format!("waited {deadline:?} for {description}");
        Err(match last_error {
            Some(error) => error.context(timeout),
            None => anyhow!(timeout),
        })
    })
}

/// Waits until `condition` is true. An error means "not yet"; the last one is reported.
pub fn wait_until(
    description: &str,
    deadline: Duration,
    mut condition: impl FnMut() -> Result<bool>,
) -> Result<()> {
    wait_for(description, deadline, || Ok(condition()?.then_some(())))
}

/// Checks `condition` again and again for `period`, and fails as soon as it is false or an error.
pub fn holds_for(
    description: &str,
    period: Duration,
    mut condition: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let mut check = || {
        check_interrupt()?;
        ensure!(condition()?, "it did not hold");
        Ok(())
    };
    poll(period, || check().err())
        .map_or(Ok(()), Err)
        .with_context(|| format!("expected for {period:?} that {description}"))
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    #[test]
    fn a_wait_outlasts_errors() {
        let mut answers = [Err(anyhow!("early")), Ok(None), Ok(Some(7))].into_iter();
        assert_eq!(wait_for("7", LONG, || answers.next().unwrap()).unwrap(), 7);
    }

    #[test]
    fn a_timeout_names_the_wait_and_its_last_error() {
        let error = wait_until("rain", Duration::ZERO, || bail!("no clouds")).unwrap_err();
        assert_eq!(format!("{error:#}"), "waited 0ns for rain: no clouds");
    }

    #[test]
    fn one_lapse_fails_a_hold() {
        let mut answers = [true, false].into_iter();
        assert!(holds_for("it", LONG, || Ok(answers.next().unwrap())).is_err());
        assert!(holds_for("it", Duration::ZERO, || Ok(true)).is_ok());
    }
}
