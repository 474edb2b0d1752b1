//! The two requests that a client needs, and their answers: for the monitors' map, and a command.

use std::fmt;

use crate::frame::Frame;
use crate::handshake::Error;
use crate::wire::{self, Reader};

pub(crate) const MON_MAP: u16 = 4;
pub(crate) const GET_MON_MAP: u16 = 5;
pub(crate) const COMMAND: u16 = 50;
pub(crate) const COMMAND_REPLY: u16 = 51;
const DEFAULT_PRIORITY: u16 = 127;
/// It goes into a condition.
const MAX_STATUS: usize = 256;

/// What tells one Ceph cluster from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fsid(pub [u8; 16]);

impl fmt::Display for Fsid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for (at, byte) in self.0.iter().enumerate() {
            let dash = if [4, 6, 8, 10].contains(&at) { "-" } else { "" };
            write!(formatter, "{dash}{byte:02x}")?;
        }
        Ok(())
    }
}

impl std::str::FromStr for Fsid {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(&text.replace('-', ""), 16).map(|number| Self(number.to_be_bytes()))
    }
}

#[derive(Debug, PartialEq)]
pub struct Reply {
    pub fsid: Fsid,
    /// Of the map that the command has read or made.
    pub epoch: u64,
    /// Zero, or minus one of Linux's error numbers.
    pub code: i32,
    pub status: String,
    pub output: Vec<u8>,
}

/// `number` counts a connection's messages from one.
pub(crate) fn header(number: u64, type_: u16) -> Vec<u8> {
    let (number, version) = (number.to_le_bytes(), 1u16.to_le_bytes());
    let (priority, type_) = (DEFAULT_PRIORITY.to_le_bytes(), type_.to_le_bytes());
    // The zeros are for padding, acknowledgements and flags. The version is the oldest too.
    [&number[..], &number, &type_, &priority, &version, &[0; 15], &version, &[0; 2]].concat()
}

pub fn type_of(message: &Frame) -> Result<u16, Error> {
    let mut header = Reader::new(&message.segments[0], "message");
    let (_number, _transaction) = (header.u64()?, header.u64()?);
    header.u16()
}

/// A monitor holds the command until it has the map of `epoch`.
pub(crate) fn command(fsid: Fsid, epoch: u64, json: &str) -> Vec<u8> {
    let (no_earlier_monitor, count) = ([0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0], 1u32.to_le_bytes());
    let json = wire::string(json.as_bytes());
    [&epoch.to_le_bytes()[..], &no_earlier_monitor, &fsid.0, &count, &json].concat()
}

pub fn fsid_in(mon_map: &Frame) -> Result<Fsid, Error> {
    let mut map = Reader::new(&mon_map.segments[1], "map").nested()?;
    let (_versions, _len) = (map.u16()?, map.u32()?);
    map.array().map(Fsid)
}

pub fn reply_in(message: Frame, fsid: Fsid) -> Result<Reply, Error> {
    let [_header, front, _middle, output] = message.segments;
    let mut front = Reader::new(&front, "reply");
    let (epoch, _earlier_monitor) = (front.u64()?, front.take(10)?);
    let code = i32::from_le_bytes(front.array()?);
    let status = String::from_utf8_lossy(front.string()?).chars().take(MAX_STATUS).collect();
    Ok(Reply { fsid, epoch, code, status, output })
}
