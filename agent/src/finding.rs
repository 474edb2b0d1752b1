//! The reasons that the checks can give.

use picket_api::checks::{Area, CheckOff, Problem, VolumeNames};
use picket_daemon::clip;

const MAX_NAME: usize = 256;
const MAX_MESSAGE: usize = 900;

/// Causes come before their symptoms, because a condition takes the first reason that applies.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
pub enum Reason {
    VlanMissing,
    LinkDown,
    NoCarrier,
    AddressLost,
    NoRoute,
    WrongVlan,
    WrongNetwork,
    BondMissing,
    BondDegraded,
    LacpNotNegotiated,
    LinkFlapping,
    LinkErrors,
    MtuMismatch,
    AddressExpiring,
    AllMonitorsUnreachable,
    MonitorBehindBalancer,
    AllOsdsUnreachable,
    MonitorUnreachable,
    MtuBlackHole,
    ApiServerUnreachable,

    ClientBlocklisted,
    FilesystemShutDown,
    FuseDisconnected,
    DeviceStalled,
    FilesystemErrors,
    MountHung,
    StaleHandle,
    IoError,
    UnexpectedReadOnly,
    MountVanished,
    OrphanedMapping,
    DetachedMount,
    VolumeDataUnreadable,
    MountTableUnreadable,
    VolumesNotSeen,
    ProbeFailed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub area: Area,
    pub reason: Reason,
    pub subject: String,
    /// What is wrong and what to do. It holds no figure that ticks, which would cost a write each time.
    pub message: String,
    pub volume: Option<VolumeNames>,
}

impl Finding {
    pub fn new(
        area: Area,
        reason: Reason,
        subject: impl ToString,
        message: impl AsRef<str>,
    ) -> Self {
        Self {
            area,
            reason,
            subject: name(&subject.to_string()),
            message: printable(message.as_ref(), MAX_MESSAGE),
            volume: None,
        }
    }
}

impl From<Finding> for Problem {
    fn from(Finding { area, reason, subject, message, volume }: Finding) -> Self {
        Self { area, reason: <&str>::from(reason).to_owned(), subject, message, volume }
    }
}

pub fn check_off(check: &str, message: impl AsRef<str>) -> CheckOff {
    CheckOff { check: check.to_owned(), message: printable(message.as_ref(), MAX_MESSAGE) }
}

/// A name from the node, made safe to show.
pub fn name(raw: &str) -> String {
    printable(raw, MAX_NAME)
}

/// Escapes what would start a new line or steer a terminal.
pub fn printable(raw: &str, max: usize) -> String {
    let mut text = String::new();
    for character in clip(raw, max).chars() {
        // Debug output also escapes the invisible, such as what reverses the direction of text.
        if character.escape_debug().len() > 1 && !character.is_ascii_graphic() {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    clip(&text, max).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_reason() {
        for reason in <Reason as strum::VariantArray>::VARIANTS {
            assert!(
                include_str!("../../docs/checks.md").contains(&format!("`{reason:?}`")),
                "{reason:?}"
            );
        }
    }

    #[test]
    fn names_stay_one_short_line_of_text() {
        assert_eq!(name("a\nb\x1b[2J é"), "a\\nb\\u{1b}[2J é");
        assert_eq!(name("\"a\\\u{202e}\u{2028}"), "\"a\\\\u{202e}\\u{2028}");
        assert_eq!(name(&"é".repeat(1000)).len(), MAX_NAME);
    }
}
