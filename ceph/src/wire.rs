//! Ceph's encoding: little-endian numbers, and a length before each string.

use std::net::SocketAddr;

use crate::handshake::Error;

/// Linux's numbers, which are Ceph's on the wire.
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
/// The entity type of a client.
pub const CLIENT: u8 = 8;

/// Reads one structure. It allocates nothing, so a false length can only end the reading.
pub struct Reader<'b> {
    rest: &'b [u8],
    /// For the error.
    what: &'static str,
}

impl<'b> Reader<'b> {
    pub fn new(bytes: &'b [u8], what: &'static str) -> Self {
        Self { rest: bytes, what }
    }

    pub fn take(&mut self, len: usize) -> Result<&'b [u8], Error> {
        self.rest.split_off(..len).ok_or(Error::Malformed(self.what))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        self.take(N)?.try_into().map_err(|_| Error::Malformed(self.what))
    }

    pub fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Error> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn string(&mut self) -> Result<&'b [u8], Error> {
        let len = self.u32()?;
        self.take(len as usize)
    }

    /// A string that holds a structure.
    pub fn nested(&mut self) -> Result<Self, Error> {
        Ok(Self::new(self.string()?, self.what))
    }
}

pub fn string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

#[derive(Clone, Copy)]
pub enum AddressType {
    Messenger2 = 2,
    Any = 3,
}

/// An `entity_addr_t`.
pub fn address(type_: AddressType, address: SocketAddr, nonce: u32) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    let sockaddr = match address {
        SocketAddr::V4(it) => {
            [&AF_INET.to_le_bytes()[..], &port, &it.ip().octets(), &[0; 8]].concat()
        }
        SocketAddr::V6(it) => {
            [&AF_INET6.to_le_bytes()[..], &port, &[0; 4], &it.ip().octets(), &[0; 4]].concat()
        }
    };
    let body =
        [&(type_ as u32).to_le_bytes()[..], &nonce.to_le_bytes(), &string(&sockaddr)].concat();
    // A marker, the version, and the oldest version that can read it.
    [&[1, 1, 1][..], &string(&body)].concat()
}
