//! cephx between a client and a monitor, in which each shows that it knows the user's key.

use aws_lc_rs::hmac;

use crate::Error;
use crate::handshake::Error as WireError;
use crate::key::{Key, User};
use crate::wire::{self, CLIENT, Reader};

const CEPHX: u32 = 2;
const TO_A_MONITOR: u8 = 10;
const MODE_CRC: u32 = 1;
const MODE_SECURE: u32 = 2;
const AUTH_SERVICE: u32 = 32;
const GET_AUTH_SESSION_KEY: u16 = 0x100;
/// A version and a magic number, with which every plaintext begins.
const ENVELOPE: [u8; 9] = [1, 0x55, 0xaa, 0x26, 0x88, 0xad, 0x9c, 0x00, 0xff];
const USAGE_CONNECTION_SECRET: u32 = 3;
const USAGE_SESSION_KEY: u32 = 4;

pub struct Authenticated {
    pub global_id: u64,
    pub session_key: Key,
    /// The key and the two nonces for secure mode, if the monitor has chosen that.
    pub connection_secret: Option<Vec<u8>>,
}

/// The monitor takes the first of our modes that it allows.
pub(crate) fn request(user: &User) -> Vec<u8> {
    let no_global_id = [0; 8];
    let type_ = u32::from(CLIENT).to_le_bytes();
    let who =
        [&[TO_A_MONITOR][..], &type_, &wire::string(user.id.as_bytes()), &no_global_id].concat();
    let method_and_modes = [CEPHX, 2, MODE_SECURE, MODE_CRC].map(u32::to_le_bytes);
    [method_and_modes.as_flattened(), &wire::string(&who)].concat()
}

/// Answers the monitor's challenge, mixed with a random one of our own.
pub fn answer(key: &Key, challenge: &[u8], ours: [u8; 8]) -> Result<Vec<u8>, WireError> {
    let mut reader = Reader::new(challenge, "challenge").nested()?;
    let (_version, theirs) = (reader.take(1)?, reader.take(8)?);
    let both = [theirs, &ours].concat();
    let digest = match key.encrypt([&ENVELOPE[..], &both].concat()) {
        Some(cipher) => wire::string(&cipher),
        None => hmac::sign(&key.hmac_sha256(), &both).as_ref().to_vec(),
    };
    let proof = digest.as_chunks().0.iter().fold(0, |all, word| all ^ u64::from_le_bytes(*word));
    // A monitor takes any earlier version for a client with CVE-2021-20288, and drops it.
    let version = [3];
    let no_old_ticket = [&[1][..], &[0; 12]].concat();
    // A client that asks for no ticket at all gets no secret for secure mode.
    let tickets = AUTH_SERVICE.to_le_bytes();
    let operation = GET_AUTH_SESSION_KEY.to_le_bytes();
    let fields = [&operation[..], &version, &ours, &proof.to_le_bytes(), &no_old_ticket, &tickets];
    Ok(wire::string(&fields.concat()))
}

/// Why the monitor has turned us away.
pub(crate) fn refusal(frame: &[u8]) -> Result<Error, WireError> {
    let mut reader = Reader::new(frame, "refusal");
    let (_our_method, _errno, count) = (reader.u32()?, reader.u32()?, reader.u32()?);
    let methods = reader.take((count as usize).saturating_mul(4))?.as_chunks().0;
    Ok(if methods.contains(&CEPHX.to_le_bytes()) { Error::KeyRefused } else { Error::NoCephx })
}

/// Reads the monitor's last word, which only one that knows the key can have written.
pub fn finish(key: &Key, frame: &[u8]) -> Result<Authenticated, Error> {
    let mut reader = Reader::new(frame, "ticket");
    let (global_id, mode, mut reply) = (reader.u64()?, reader.u32()?, reader.nested()?);
    let (operation, status, _version, tickets) =
        (reply.u16()?, reply.u32()?, reply.take(1)?, reply.u32()?);
    if (operation, status, tickets) != (GET_AUTH_SESSION_KEY, 0, 1) {
        return Err(WireError::Malformed("ticket").into());
    }
    let (_service, _version) = (reply.u32()?, reply.take(1)?);
    let ticket = open(key, USAGE_SESSION_KEY, reply.string()?)?;
    let mut ticket = Reader::new(&ticket, "ticket");
    let _version = ticket.take(1)?;
    let session_key = Key::read(&mut ticket).map_err(|_| WireError::Malformed("session key"))?;
    let (_is_encrypted, _for_other_daemons) = (reply.take(1)?, reply.string()?);
    let connection_secret = match mode {
        MODE_CRC => None,
        MODE_SECURE => {
            let secret = open(&session_key, USAGE_CONNECTION_SECRET, reply.nested()?.string()?)?;
            Some(Reader::new(&secret, "connection secret").string()?.to_vec())
        }
        _ => return Err(WireError::Malformed("mode").into()),
    };
    Ok(Authenticated { global_id, session_key, connection_secret })
}

fn open(key: &Key, usage: u32, cipher: &[u8]) -> Result<Vec<u8>, Error> {
    let plain = key.decrypt(usage, cipher);
    plain.and_then(|it| it.strip_prefix(&ENVELOPE).map(<[u8]>::to_vec)).ok_or(Error::Impostor)
}
