//! Why a command has no result, and what to do about it.

use crate::handshake;
use crate::message::Fsid;

/// With several monitors, the variant that comes first here is the one that is reported.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Error {
    #[error("the Ceph user may not run `{0}`; add `allow command \"{0}\"` to its mon caps")]
    Forbidden(&'static str),
    #[error("Ceph refused `{command}`: {why}")]
    Failed { command: &'static str, why: String },
    #[error("this Ceph cannot blocklist a range of addresses; upgrade it to 16.2.11 or later")]
    NoRanges,
    #[error("the monitor refused the user or its key; compare them with `ceph auth get`")]
    KeyRefused,
    #[error("the monitor does not accept cephx keys; check its auth_service_required")]
    NoCephx,
    #[error("the monitor could not prove that it knows the key")]
    Impostor,
    #[error(
        "the monitor greeted us but gave no answer, as when the monitors have no quorum; see `ceph status`"
    )]
    NoQuorum,
    #[error(
        "the monitor accepted the key and then hung up, as it does when it is not reached at the address that `ceph mon dump` gives"
    )]
    OtherAddress,
    #[error("the monitor is of the Ceph cluster {found}, not of {expected}")]
    OtherCluster { found: Fsid, expected: Fsid },
    #[error(
        "the monitor speaks only messenger v1, and commands need v2; run `ceph mon enable-msgr2`, and open port 3300"
    )]
    OnlyV1,
    #[error("{0}")]
    Malformed(String),
    #[error("no monitor can be reached: {0}")]
    Unreachable(String),
}

impl Error {
    /// Whether the monitors have answered the command itself, so that another would say the same.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::Forbidden(_) | Self::Failed { .. })
    }
}

impl From<handshake::Error> for Error {
    fn from(error: handshake::Error) -> Self {
        match error {
            // A monitor with no quorum drops a new client, or keeps it waiting.
            handshake::Error::Io(_) => Self::NoQuorum,
            other => Self::Malformed(other.to_string()),
        }
    }
}
