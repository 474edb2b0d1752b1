//! The frames of messenger v2.1, in CRC mode and in secure mode.
//!
//! A frame is a preamble that gives a tag and up to four lengths, and then segments of those
//! lengths. The first segment is checked alone, and the others by an epilogue.

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::handshake::Error;
use crate::wire::Reader;

pub mod tag {
    pub const HELLO: u8 = 1;
    pub const AUTH_REQUEST: u8 = 2;
    pub const AUTH_BAD_METHOD: u8 = 3;
    pub const AUTH_REPLY_MORE: u8 = 4;
    pub const AUTH_REQUEST_MORE: u8 = 5;
    pub const AUTH_DONE: u8 = 6;
    pub const AUTH_SIGNATURE: u8 = 7;
    pub const CLIENT_IDENT: u8 = 8;
    pub const SERVER_IDENT: u8 = 9;
    pub const MESSAGE: u8 = 17;
}

const SEGMENTS: usize = 4;
const PREAMBLE_LEN: usize = 32;
const ALIGNMENT: u16 = 8;
/// In secure mode, this much of the first segment is encrypted together with the preamble.
const INLINE_LEN: usize = 48;
const BLOCK_LEN: usize = 16;
const GCM_TAG_LEN: usize = 16;
/// The epilogue's word that the sender has not given the frame up.
const COMPLETE: u8 = 0x0e;

#[derive(Debug, PartialEq)]
pub struct Frame {
    pub tag: u8,
    /// Those that it lacks are empty.
    pub segments: [Vec<u8>; SEGMENTS],
}

/// AES-128-GCM in one direction.
struct Cipher {
    key: LessSafeKey,
    fixed: [u8; 4],
    counter: u64,
}

impl Cipher {
    fn new(key: &[u8], nonce: &mut Reader) -> Result<Self, Error> {
        let key = UnboundKey::new(&AES_128_GCM, key).map_err(|_| Error::Malformed("key"))?;
        Ok(Self { key: LessSafeKey::new(key), fixed: nonce.array()?, counter: nonce.u64()? })
    }

    fn next_nonce(&mut self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..4].copy_from_slice(&self.fixed);
        nonce[4..].copy_from_slice(&self.counter.to_le_bytes());
        self.counter = self.counter.wrapping_add(1);
        Nonce::assume_unique_for_key(nonce)
    }

    fn seal(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>, Error> {
        let nonce = self.next_nonce();
        let sealed = self.key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes);
        sealed.map(|()| bytes).map_err(|_| Error::Malformed("length"))
    }

    fn open(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>, Error> {
        let nonce = self.next_nonce();
        let plain = self.key.open_in_place(nonce, Aad::empty(), &mut bytes);
        let len = plain.map_err(|_| Error::Malformed("authentication tag"))?.len();
        bytes.truncate(len);
        Ok(bytes)
    }
}

/// All that has crossed the connection before authentication, which both sides then sign.
#[derive(Default)]
pub struct Transcript {
    pub received: Vec<u8>,
    pub sent: Vec<u8>,
}

pub struct Frames<S> {
    stream: S,
    /// What a frame's segments may add up to.
    pub max_len: usize,
    pub transcript: Option<Transcript>,
    /// For reading, and for writing.
    ciphers: Option<(Cipher, Cipher)>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Frames<S> {
    /// It begins in CRC mode.
    pub fn new(stream: S, max_len: usize) -> Self {
        Self { stream, max_len, transcript: None, ciphers: None }
    }

    pub fn secure(&mut self, connection_secret: &[u8]) -> Result<(), Error> {
        let mut secret = Reader::new(connection_secret, "connection secret");
        let key = secret.take(16)?;
        self.ciphers = Some((Cipher::new(key, &mut secret)?, Cipher::new(key, &mut secret)?));
        Ok(())
    }

    /// Nothing that a client sends needs more than two segments.
    pub async fn write(&mut self, tag: u8, first: &[u8], second: &[u8]) -> Result<(), Error> {
        let preamble = preamble(tag, first, second);
        let bytes = match &mut self.ciphers {
            Some((_, cipher)) => sealed(cipher, preamble, first, second)?,
            None => checksummed(preamble, first, second),
        };
        self.transcript.iter_mut().for_each(|it| it.sent.extend(&bytes));
        Ok(self.stream.write_all(&bytes).await?)
    }

    pub async fn read(&mut self) -> Result<Frame, Error> {
        if self.ciphers.is_some() { self.read_secure().await } else { self.read_crc().await }
    }

    /// Reads this much of the frame, which in secure mode is one encrypted part.
    async fn part(&mut self, len: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; len + self.ciphers.as_ref().map_or(0, |_| GCM_TAG_LEN)];
        self.stream.read_exact(&mut bytes).await?;
        self.transcript.iter_mut().for_each(|it| it.received.extend(&bytes));
        match &mut self.ciphers {
            Some((cipher, _)) => cipher.open(bytes),
            None => Ok(bytes),
        }
    }

    async fn read_crc(&mut self) -> Result<Frame, Error> {
        let (tag, lengths) = read_preamble(&self.part(PREAMBLE_LEN).await?, self.max_len)?;
        let mut segments: [Vec<u8>; SEGMENTS] = Default::default();
        let mut checksums = Vec::new();
        for (number, (segment, len)) in segments.iter_mut().zip(&lengths).enumerate() {
            *segment = self.part(*len).await?;
            if number == 0 {
                checksums =
                    if *len > 0 { self.part(4).await? } else { segment_checksum(&[]).into() };
            }
        }
        if lengths.len() > 1 {
            let epilogue = self.part(1 + 4 * (SEGMENTS - 1)).await?;
            checksums.extend(after_status(&epilogue)?);
        }
        let mut given = segments.iter().zip(checksums.as_chunks().0).take(lengths.len());
        if given.any(|(segment, given)| segment_checksum(segment) != *given) {
            return Err(Error::Malformed("checksum"));
        }
        Ok(Frame { tag, segments })
    }

    async fn read_secure(&mut self) -> Result<Frame, Error> {
        let mut preamble = self.part(PREAMBLE_LEN + INLINE_LEN).await?;
        let mut first = preamble.split_off(PREAMBLE_LEN);
        let (tag, lengths) = read_preamble(&preamble, self.max_len)?;
        let (first_len, others) = lengths.split_first().ok_or(Error::Malformed("preamble"))?;
        if padded(*first_len) > INLINE_LEN {
            first.extend(self.part(padded(*first_len) - INLINE_LEN).await?);
        }
        first.truncate(*first_len);
        let mut segments = [first, Vec::new(), Vec::new(), Vec::new()];
        if !others.is_empty() {
            let total: usize = others.iter().copied().map(padded).sum();
            let rest = self.part(total + BLOCK_LEN).await?;
            let mut rest = Reader::new(&rest, "frame");
            for (segment, len) in segments.iter_mut().skip(1).zip(others) {
                *segment = rest.take(*len)?.to_vec();
                rest.take(padded(*len) - len)?;
            }
            after_status(rest.take(BLOCK_LEN)?)?;
        }
        Ok(Frame { tag, segments })
    }
}

fn padded(len: usize) -> usize {
    len.next_multiple_of(BLOCK_LEN)
}

/// Ceph's CRC-32C leaves out the usual inversions, so they are undone here.
fn checksum(seed: u32, bytes: &[u8]) -> [u8; 4] {
    (!crc32c::crc32c_append(!seed, bytes)).to_le_bytes()
}

fn segment_checksum(bytes: &[u8]) -> [u8; 4] {
    checksum(u32::MAX, bytes)
}

fn after_status(epilogue: &[u8]) -> Result<&[u8], Error> {
    match epilogue.split_first() {
        Some((status, rest)) if status & 0x0f == COMPLETE => Ok(rest),
        _ => Err(Error::Malformed("epilogue")),
    }
}

fn preamble(tag: u8, first: &[u8], second: &[u8]) -> Vec<u8> {
    let segments: &[&[u8]] = if second.is_empty() { &[first] } else { &[first, second] };
    let mut bytes = vec![tag, segments.len() as u8];
    for segment in segments {
        bytes.extend((segment.len() as u32).to_le_bytes());
        bytes.extend(ALIGNMENT.to_le_bytes());
    }
    bytes.resize(PREAMBLE_LEN - 4, 0);
    bytes.extend(checksum(0, &bytes));
    bytes
}

/// The tag, and the length of each segment.
fn read_preamble(bytes: &[u8], max_len: usize) -> Result<(u8, Vec<usize>), Error> {
    let (fields, given) = bytes.split_last_chunk().ok_or(Error::Malformed("preamble"))?;
    if checksum(0, fields) != *given {
        return Err(Error::Malformed("checksum"));
    }
    let mut reader = Reader::new(fields, "preamble");
    let [tag, count @ 1..=4] = reader.array()? else { return Err(Error::Malformed("preamble")) };
    let (mut lengths, mut room) = (Vec::new(), max_len);
    for _ in 0..count {
        let (len, _alignment) = (reader.u32()? as usize, reader.u16()?);
        room = room.checked_sub(len).ok_or(Error::Malformed("length"))?;
        lengths.push(len);
    }
    Ok((tag, lengths))
}

fn checksummed(mut bytes: Vec<u8>, first: &[u8], second: &[u8]) -> Vec<u8> {
    if !first.is_empty() {
        bytes.extend([first, &segment_checksum(first)].concat());
    }
    if !second.is_empty() {
        bytes.extend([second, &[COMPLETE], &segment_checksum(second), &[0; 8]].concat());
    }
    bytes
}

fn sealed(
    cipher: &mut Cipher,
    mut preamble: Vec<u8>,
    first: &[u8],
    second: &[u8],
) -> Result<Vec<u8>, Error> {
    let pad = |bytes: &[u8], len: usize| [bytes, &vec![0; len - bytes.len()]].concat();
    let mut first = pad(first, padded(first.len()).max(INLINE_LEN));
    preamble.extend(first.drain(..INLINE_LEN));
    let mut bytes = cipher.seal(preamble)?;
    if !first.is_empty() {
        bytes.extend(cipher.seal(first)?);
    }
    if !second.is_empty() {
        let epilogue = pad(&[COMPLETE], BLOCK_LEN);
        bytes.extend(cipher.seal([pad(second, padded(second.len())), epilogue].concat())?);
    }
    Ok(bytes)
}
