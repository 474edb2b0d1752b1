//! One connection to one monitor, from the banners to the answer to one command.

use std::net::SocketAddr;

use aws_lc_rs::{hmac, rand};
use tokio::net::TcpStream;

use crate::frame::{Frame, Frames, tag};
use crate::handshake::{self, Error as WireError};
use crate::message::{self, Fsid, Reply};
use crate::wire::{self, AddressType, CLIENT};
use crate::{Error, User, cephx};

/// Several times what a monitor sends before it has proven itself.
const MAX_BEFORE_AUTHENTICATION: usize = 4096;
/// Room for a blocklist of 200,000 entries.
const MAX_MESSAGE: usize = 16 << 20;
/// A monitor sends nothing unasked to a client that subscribes to nothing.
const MOST_STRAY_FRAMES: usize = 16;
/// All but the two reserved bits. A monitor turns away a client that lacks a feature which its maps
/// use, and we read no map beyond its fsid.
const FEATURES: u64 = u64::MAX >> 2;
/// A connection that breaks is not resumed.
const LOSSY: u64 = 1;

pub struct Session {
    frames: Frames<TcpStream>,
    messages_sent: u64,
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    rand::fill(&mut bytes).map_err(|_| Error::Malformed("there are no random numbers".into()))?;
    Ok(bytes)
}

impl Session {
    /// `stream` is to `monitor`, which has shown that it speaks v2.
    pub async fn open(
        mut stream: TcpStream,
        monitor: SocketAddr,
        user: &User,
    ) -> Result<Self, Error> {
        let own = stream.local_addr().map_err(WireError::from)?;
        let banners = handshake::exchange_banners(&mut stream, 0).await?;
        let mut frames = Frames::new(stream, MAX_BEFORE_AUTHENTICATION);
        frames.transcript = Some(banners);
        let mut session = Self { frames, messages_sent: 0 };

        let monitor = wire::address(AddressType::Messenger2, monitor, 0);
        session.exchange(tag::HELLO, &[&[CLIENT], &monitor[..]].concat(), tag::HELLO).await?;
        let global_id = session.authenticate(user).await?;

        let own = SocketAddr::new(own.ip(), 0);
        let own = wire::address(AddressType::Any, own, u32::from_le_bytes(random()?));
        let (sequence, required, cookie) = (1, 0, 0);
        let numbers =
            [global_id, sequence, FEATURES, required, LOSSY, cookie].map(u64::to_le_bytes);
        // A marker and a count come before a list of addresses.
        let ident = [&[2, 1, 0, 0, 0], &own[..], &monitor, numbers.as_flattened()].concat();
        session
            .exchange(tag::CLIENT_IDENT, &ident, tag::SERVER_IDENT)
            .await
            .map_err(|error| if error == Error::NoQuorum { Error::OtherAddress } else { error })?;
        Ok(session)
    }

    async fn exchange(&mut self, tag: u8, payload: &[u8], expected: u8) -> Result<Vec<u8>, Error> {
        self.frames.write(tag, payload, &[]).await?;
        match self.frames.read().await? {
            Frame { tag, segments: [answer, ..] } if tag == expected => Ok(answer),
            Frame { tag: tag::AUTH_BAD_METHOD, segments: [why, ..] } => Err(cephx::refusal(&why)?),
            _ => Err(WireError::Malformed("order of frames").into()),
        }
    }

    /// Returns the number that the monitor has given this client.
    async fn authenticate(&mut self, user: &User) -> Result<u64, Error> {
        let request = cephx::request(user);
        let challenge = self.exchange(tag::AUTH_REQUEST, &request, tag::AUTH_REPLY_MORE).await?;
        let answer = cephx::answer(&user.key, &challenge, random()?)?;
        let done = self.exchange(tag::AUTH_REQUEST_MORE, &answer, tag::AUTH_DONE).await?;
        let done = cephx::finish(&user.key, &done)?;

        let transcript = self.frames.transcript.take().unwrap_or_default();
        if let Some(secret) = &done.connection_secret {
            self.frames.secure(secret)?;
        }
        // Each signs what it has received, so a replayed ticket or a changed mode shows.
        let key = done.session_key.hmac_sha256();
        let ours = hmac::sign(&key, &transcript.received);
        let theirs = self.exchange(tag::AUTH_SIGNATURE, ours.as_ref(), tag::AUTH_SIGNATURE).await?;
        hmac::verify(&key, &transcript.sent, &theirs).map_err(|_| Error::Impostor)?;
        self.frames.max_len = MAX_MESSAGE;
        Ok(done.global_id)
    }

    async fn ask(&mut self, type_: u16, front: &[u8], expected: u16) -> Result<Frame, WireError> {
        self.messages_sent += 1;
        self.frames.write(tag::MESSAGE, &message::header(self.messages_sent, type_), front).await?;
        for _ in 0..MOST_STRAY_FRAMES {
            let frame = self.frames.read().await?;
            if frame.tag == tag::MESSAGE && message::type_of(&frame)? == expected {
                return Ok(frame);
            }
        }
        Err(WireError::Malformed("order of messages"))
    }

    pub async fn fsid(&mut self) -> Result<Fsid, WireError> {
        message::fsid_in(&self.ask(message::GET_MON_MAP, &[], message::MON_MAP).await?)
    }

    pub async fn command(mut self, fsid: Fsid, epoch: u64, json: &str) -> Result<Reply, WireError> {
        let command = message::command(fsid, epoch, json);
        message::reply_in(self.ask(message::COMMAND, &command, message::COMMAND_REPLY).await?, fsid)
    }
}
