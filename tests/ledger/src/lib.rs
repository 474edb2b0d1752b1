//! What the lab's writer records, and how the audit judges it.
//!
//! The ledger is one file on the volume, cut into slots. An owner, which is one run of the writer,
//! starts at the first blank slot and from then on trusts the position in its memory, as a database
//! does. Two owners at once therefore write over each other.

mod audit;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub use audit::{Audit, Entry, audit};

/// The ledger's name in the volume's root folder.
pub const FILE: &str = "ledger";
/// Divides a disk sector, so that no record is ever torn.
pub const SLOT_BYTES: usize = 32;
/// One RADOS object, and enough for a writer that runs for 100 minutes.
pub const LEDGER_BYTES: usize = 4 << 20;
/// Not zero, which tools would turn into holes: filling a hole changes the filesystem's metadata.
pub const BLANK: u8 = b' ';

/// A moment on the wall clock, which all of the lab's nodes share, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Moment(pub u64);

impl Moment {
    pub fn now() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
        Self(since_epoch.map_or(0, |time| time.as_micros() as u64))
    }

    pub fn system_time(self) -> SystemTime {
        UNIX_EPOCH + Duration::from_micros(self.0)
    }
}

/// A write for which fsync reported success. It is kept outside Ceph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ack {
    /// When this run of the writer started, which also names it.
    pub owner: Moment,
    pub pod_uid: String,
    pub node: String,
    pub slot: usize,
    pub begun: Moment,
    pub acknowledged: Moment,
}

/// What `owner` writes into `slot`.
pub fn record(owner: Moment, slot: usize) -> String {
    format!("{:020} {slot:010}\n", owner.0)
}

/// Who wrote this content of `slot`, if it is a whole record in its proper place.
fn author(content: &[u8], slot: usize) -> Option<Moment> {
    let (owner, _) = str::from_utf8(content).ok()?.split_once(' ')?;
    let owner = Moment(owner.parse().ok()?);
    (record(owner, slot).as_bytes() == content).then_some(owner)
}
