//! The opening of Ceph's messenger protocols, in which the server names the client's address.
//! It comes before authentication, so it needs no key.

use std::io;
use std::net::{IpAddr, SocketAddr};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::frame::{Frame, Frames, Transcript, tag};
use crate::wire::{AF_INET, AF_INET6};

const V1_BANNER: &[u8; 9] = b"ceph v027";
/// A type, a nonce and a `sockaddr_storage`.
const V1_ADDRESS_LEN: usize = 136;
const V2_BANNER: &[u8; 8] = b"ceph v2\n";
/// The one feature that we speak: revision 1 of the frame format.
const V2_REVISION_1: u64 = 1;
/// Several times the size of a real banner or HELLO.
const V2_MAX_LEN: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("this is not a Ceph monitor; check the address and the port")]
    NotCeph,
    #[error("the monitor's handshake has a bad {0}")]
    Malformed(&'static str),
}

#[derive(PartialEq)]
pub enum Version {
    One,
    Two,
}

pub async fn seen_as(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Result<IpAddr, Error> {
    if version(stream).await? == Version::Two {
        return v2(stream, 0).await;
    }
    let addresses = read(stream, 2 * V1_ADDRESS_LEN).await?;
    address(addresses.get(V1_ADDRESS_LEN + 8..), u16::from_be_bytes)
}

/// The address that the server takes to be its own. A client goes no further with a server that it
/// has reached at another. `None` for v2, which names it only after authentication.
pub async fn own_address(
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<Option<SocketAddr>, Error> {
    if version(stream).await? == Version::Two {
        return Ok(None);
    }
    let addresses = read(stream, 2 * V1_ADDRESS_LEN).await?;
    let port = field(&addresses, 10).map_or(0, u16::from_be_bytes);
    Ok(Some(SocketAddr::new(address(addresses.get(8..), u16::from_be_bytes)?, port)))
}

/// Lets the server speak first, because a monitor logs an error for a banner of the wrong version.
pub async fn version(stream: &mut (impl AsyncRead + Unpin)) -> Result<Version, Error> {
    let opening = read(stream, V2_BANNER.len()).await?;
    if opening == V2_BANNER {
        Ok(Version::Two)
    } else if V1_BANNER.starts_with(&opening) && read(stream, 1).await? == V1_BANNER[8..] {
        Ok(Version::One)
    } else {
        Err(Error::NotCeph)
    }
}

/// The rest of the v2 handshake, with our banner padded to `size` bytes if it is shorter.
pub async fn v2(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    size: usize,
) -> Result<IpAddr, Error> {
    exchange_banners(stream, size).await?;
    let Frame { tag: tag::HELLO, segments: [hello, ..] } =
        Frames::new(stream, V2_MAX_LEN).read().await?
    else {
        return Err(Error::Malformed("first frame"));
    };
    // Before the sockaddr: the entity type, three version bytes, and a length, type, nonce and length.
    address(hello.get(20..), u16::from_le_bytes)
}

/// Reads what follows the opening of a v2 banner, and sends ours. Returns both whole.
pub(crate) async fn exchange_banners(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    size: usize,
) -> Result<Transcript, Error> {
    let banner_len = stream.read_u16_le().await?;
    let banner = read(stream, banner_len.into()).await?;
    let supported = u64::from_le_bytes(field(&banner, 0).ok_or(Error::Malformed("banner"))?);
    if supported & V2_REVISION_1 == 0 {
        return Err(Error::Malformed("feature set; use its v1 port"));
    }
    // After the length come the features that we support, and those that we require: none.
    let length =
        u16::try_from(size.saturating_sub(V2_BANNER.len() + 2)).unwrap_or(u16::MAX).max(16);
    let mut sent = [&V2_BANNER[..], &length.to_le_bytes(), &V2_REVISION_1.to_le_bytes()].concat();
    sent.resize(V2_BANNER.len() + 2 + usize::from(length), 0);
    stream.write_all(&sent).await?;
    Ok(Transcript { received: [&V2_BANNER[..], &banner_len.to_le_bytes(), &banner].concat(), sent })
}

async fn read(stream: &mut (impl AsyncRead + Unpin), len: usize) -> Result<Vec<u8>, Error> {
    if len > V2_MAX_LEN {
        return Err(Error::Malformed("length"));
    }
    let mut bytes = vec![0; len];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

fn address(sockaddr: Option<&[u8]>, family: fn([u8; 2]) -> u16) -> Result<IpAddr, Error> {
    let ip = sockaddr.and_then(|sockaddr| match family(field(sockaddr, 0)?) {
        AF_INET => field::<4>(sockaddr, 4).map(IpAddr::from),
        AF_INET6 => field::<16>(sockaddr, 8).map(IpAddr::from),
        _ => None,
    });
    ip.map(|ip| ip.to_canonical())
        .filter(|ip| !ip.is_unspecified() && !ip.is_multicast())
        .ok_or(Error::Malformed("address"))
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What Ceph 16 sends to 127.0.0.9:39617, after its banner.
    const HELLO: &str = "010124000000080000000000000000000000000000000000000000003fbd6b06\
        010101011c00000002000000000000001000000002009ac17f00000900000000000000004adef4d7";

    fn v2_server() -> Vec<u8> {
        let features = [&3u64.to_le_bytes()[..], &[0; 8]].concat();
        [&V2_BANNER[..], &[16, 0], &features, &hex::decode(HELLO).unwrap()].concat()
    }

    fn v1_server(family: u16, offset: usize, ip: &[u8]) -> Vec<u8> {
        let mut bytes = V1_BANNER.to_vec();
        bytes.resize(281, 0);
        bytes[153..155].copy_from_slice(&family.to_be_bytes());
        bytes[offset..offset + ip.len()].copy_from_slice(ip);
        bytes
    }

    async fn converse(server: &[u8]) -> (Result<String, String>, Vec<u8>) {
        let mut sent = Vec::new();
        let answer = seen_as(&mut tokio::io::join(server, &mut sent)).await;
        (answer.map(|ip| ip.to_string()).map_err(|error| error.to_string()), sent)
    }

    #[tokio::test]
    async fn v2_names_the_client_after_our_banner() {
        let (answer, sent) = converse(&v2_server()).await;
        assert_eq!(answer.unwrap(), "127.0.0.9");
        assert_eq!(sent, b"ceph v2\n\x10\0\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0");
    }

    #[tokio::test]
    async fn v1_names_the_client_unasked() {
        let (answer, sent) = converse(&v1_server(2, 157, &[10, 1, 2, 3])).await;
        assert_eq!((answer.unwrap().as_str(), sent.len()), ("10.1.2.3", 0));
        let ip: std::net::Ipv6Addr = "fd00::17".parse().unwrap();
        assert_eq!(converse(&v1_server(10, 161, &ip.octets())).await.0.unwrap(), "fd00::17");
    }

    #[tokio::test]
    async fn no_damage_to_a_hello_yields_an_address() {
        let good = v2_server();
        for end in 0..good.len() {
            assert!(converse(&good[..end]).await.0.is_err(), "cut at {end}");
        }
        for bit in 26 * 8..good.len() * 8 {
            let mut damaged = good.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(converse(&damaged).await.0.is_err(), "bit {bit}");
        }
    }

    #[tokio::test]
    async fn strangers_and_blank_addresses_are_refused() {
        let (answer, sent) = converse(b"SSH-2.0-OpenSSH_9.2\r\n").await;
        assert!(answer.unwrap_err().contains("not a Ceph monitor") && sent.is_empty());
        assert!(converse(&v1_server(2, 157, &[0; 4])).await.0.unwrap_err().contains("bad address"));
        assert!(converse(b"ceph v2\n\xff\xff").await.0.unwrap_err().contains("bad length"));
    }
}
