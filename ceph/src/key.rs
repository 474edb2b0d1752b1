//! A Ceph user's key, and the ciphers of its two types.

use std::fmt;

use aws_lc_rs::cipher::{
    AES_128, DecryptionContext, EncryptionContext, PaddedBlockDecryptingKey,
    PaddedBlockEncryptingKey, UnboundCipherKey,
};
use aws_lc_rs::{constant_time, hmac};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cts::{CbcCs3, Decrypt, KeyIvInit};

use crate::wire::Reader;

/// Every `aes` key is used with this one.
const AES_IV: [u8; 16] = *b"cephsageyudagreg";
/// RFC 8009's random first block, and its truncated HMAC.
const CONFOUNDER_LEN: usize = 16;
const MAC_LEN: usize = 24;
/// Far more than a real name or key has.
const MAX_TEXT: usize = 256;

/// None of these quotes what it was given, which may be a key.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BadKey {
    #[error("the user's name is empty, too long or has a space in it; give one such as picket")]
    Name,
    #[error("the key is not one that `ceph auth get-key` prints, which begins with AQ or Ag")]
    Malformed,
    #[error("the key is a whole keyring; give only what `ceph auth get-key` prints")]
    Keyring,
    #[error("the key is in base64 twice; put it in a Secret's stringData, or encode it once less")]
    EncodedTwice,
    #[error("the key is of type {0}, and only aes and aes256k are supported")]
    Type(u16),
}

#[derive(Clone, PartialEq)]
pub struct Key(Secret);

#[derive(Clone, PartialEq)]
enum Secret {
    Aes([u8; 16]),
    /// RFC 8009's AES256-CTS-HMAC-SHA384-192.
    Aes256k([u8; 32]),
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if self.is_aes() { "an aes key" } else { "an aes256k key" })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    /// Without `client.`.
    pub(crate) id: String,
    pub(crate) key: Key,
}

impl User {
    /// Takes the name with or without `client.`, and both with any white space around them.
    pub fn new(name: &str, key: &str) -> Result<Self, BadKey> {
        // A Secret that was made from a file has the file's byte order mark too.
        let [name, key] = [name, key].map(|text| text.trim_start_matches('\u{feff}').trim());
        let id = name.strip_prefix("client.").unwrap_or(name);
        if id.is_empty() || id.len() > MAX_TEXT || id.contains(char::is_whitespace) {
            return Err(BadKey::Name);
        }
        Ok(Self { id: id.to_owned(), key: key.parse()? })
    }
}

impl std::str::FromStr for Key {
    type Err = BadKey;

    fn from_str(text: &str) -> Result<Self, BadKey> {
        let text = text.trim();
        if text.starts_with('[') {
            return Err(BadKey::Keyring);
        }
        let bytes = (text.len() <= MAX_TEXT).then(|| STANDARD.decode(text).ok()).flatten();
        match &bytes.ok_or(BadKey::Malformed)?[..] {
            [b'A', b'Q' | b'g', ..] => Err(BadKey::EncodedTwice),
            bytes => Self::read(&mut Reader::new(bytes, "key")),
        }
    }
}

impl Key {
    /// Its type, when it was made, and its secret.
    pub(crate) fn read(reader: &mut Reader) -> Result<Self, BadKey> {
        let mut fields = || {
            let (type_, _made, len) = (reader.u16()?, reader.u64()?, reader.u16()?);
            reader.take(len.into()).map(|secret| (type_, secret))
        };
        let secret = match fields().map_err(|_| BadKey::Malformed)? {
            (1, secret) => secret.try_into().map(Secret::Aes),
            (2, secret) => secret.try_into().map(Secret::Aes256k),
            (other, _) => return Err(BadKey::Type(other)),
        };
        secret.map(Self).map_err(|_| BadKey::Malformed)
    }

    pub(crate) fn is_aes(&self) -> bool {
        matches!(self.0, Secret::Aes(_))
    }

    pub(crate) fn hmac_sha256(&self) -> hmac::Key {
        match &self.0 {
            Secret::Aes(secret) => hmac::Key::new(hmac::HMAC_SHA256, secret),
            Secret::Aes256k(secret) => hmac::Key::new(hmac::HMAC_SHA256, secret),
        }
    }

    /// `None` for an `aes256k` key, with which a client never has to encrypt.
    pub(crate) fn encrypt(&self, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let Secret::Aes(secret) = &self.0 else { return None };
        let key =
            PaddedBlockEncryptingKey::cbc_pkcs7(UnboundCipherKey::new(&AES_128, secret).ok()?);
        key.ok()?.less_safe_encrypt(&mut bytes, EncryptionContext::Iv128(AES_IV.into())).ok()?;
        Some(bytes)
    }

    /// `usage` says what the text is for. An `aes` key ignores it.
    pub(crate) fn decrypt(&self, usage: u32, bytes: &[u8]) -> Option<Vec<u8>> {
        match &self.0 {
            Secret::Aes(secret) => decrypt_aes(secret, bytes),
            Secret::Aes256k(secret) => decrypt_aes256k(secret, usage, bytes),
        }
    }
}

fn decrypt_aes(secret: &[u8], bytes: &[u8]) -> Option<Vec<u8>> {
    let key = PaddedBlockDecryptingKey::cbc_pkcs7(UnboundCipherKey::new(&AES_128, secret).ok()?);
    let iv = DecryptionContext::Iv128(AES_IV.into());
    key.ok()?.decrypt(&mut bytes.to_vec(), iv).ok().map(|plain| plain.to_vec())
}

fn decrypt_aes256k(secret: &[u8], usage: u32, bytes: &[u8]) -> Option<Vec<u8>> {
    let (cipher, mac) = bytes.split_last_chunk::<MAC_LEN>()?;
    let (iv, integrity_key) = ([0; 16], derive::<MAC_LEN>(secret, usage, 0x55)?);
    let expected = hmac_sha384::<MAC_LEN>(&integrity_key, &[&iv, cipher].concat())?;
    constant_time::verify_slices_are_equal(&expected, mac).ok()?;
    let (key, mut plain) = (derive::<32>(secret, usage, 0xaa)?, cipher.to_vec());
    CbcCs3::<aes::Aes256>::new(&key.into(), &iv.into()).decrypt(&mut plain).ok()?;
    plain.get(CONFOUNDER_LEN..).map(<[u8]>::to_vec)
}

/// RFC 8009's KDF-HMAC-SHA2: a counter, the label, a zero, and the length in bits.
fn derive<const N: usize>(secret: &[u8], usage: u32, purpose: u8) -> Option<[u8; N]> {
    let bits = (8 * N as u32).to_be_bytes();
    hmac_sha384(
        secret,
        &[&1u32.to_be_bytes()[..], &usage.to_be_bytes(), &[purpose, 0], &bits].concat(),
    )
}

fn hmac_sha384<const N: usize>(key: &[u8], bytes: &[u8]) -> Option<[u8; N]> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA384, key), bytes).as_ref().first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From appendix A of RFC 8009. Each is of the bytes 0, 1, 2 and so on, for key usage 2.
    const RFC_KEY: &str = "6d404d37faf79f9df0d33568d320669800eb4836472ea8a026d16b7182460c52";
    const RFC_CIPHERTEXTS: [(u8, &str); 4] = [
        (0, "41f53fa5bfe7026d91faf9be959195a058707273a96a40f0a01960621ac612748b9bbfbe7eb4ce3c"),
        (
            6,
            "4ed7b37c2bcac8f74f23c1cf07e62bc7b75fb3f637b9f559c7f664f69eab7b6092237526ea0d1f61cb20d69d10f2",
        ),
        (
            16,
            "bc47ffec7998eb91e8115cf8d19dac4bbbe2e163e87dd37f49beca92027764f68cf51f14d798c2273f35df574d1f932e40c4ff255b36a266",
        ),
        (
            21,
            "40013e2df58e8751957d2878bcd2d6fe101ccfd556cb1eae79db3c3ee86429f2b2a602ac86fef6ecb647d6295fae077a1feb517508d2c16b4192e01f62",
        ),
    ];

    fn text(type_: u8, secret: &[u8]) -> String {
        STANDARD.encode([&[type_, 0][..], &[7; 8], &[secret.len() as u8, 0], secret].concat())
    }

    #[test]
    fn aes256k_opens_the_vectors_of_rfc_8009_and_nothing_that_differs() {
        let key: Key = text(2, &hex::decode(RFC_KEY).unwrap()).parse().unwrap();
        for (len, cipher) in RFC_CIPHERTEXTS {
            let cipher = hex::decode(cipher).unwrap();
            assert_eq!(key.decrypt(2, &cipher), Some(Vec::from_iter(0..len)));
            assert_eq!(key.decrypt(3, &cipher), None);
            for at in 0..cipher.len() {
                let mut damaged = cipher.clone();
                damaged[at] ^= 1;
                assert_eq!((key.decrypt(2, &damaged), key.decrypt(2, &cipher[..at])), (None, None));
            }
        }
    }

    #[test]
    fn a_user_is_the_same_however_it_is_typed() {
        let key = text(1, &[9; 16]);
        let clean = User::new("picket", &key).unwrap();
        for (name, end) in
            [("client.picket", ""), ("picket\n", "\n"), (" client.picket\r\n", "\r\n")]
        {
            assert_eq!(User::new(name, &format!("{key}{end}")).unwrap(), clean);
        }
        assert_eq!(format!("{clean:?}"), r#"User { id: "picket", key: an aes key }"#);
    }

    #[test]
    fn what_is_no_key_is_named_for_what_it_is() {
        let key = text(1, &[9; 16]);
        for (name, key, why) in [
            ("client.", key.clone(), BadKey::Name),
            ("two words", key.clone(), BadKey::Name),
            ("picket", String::new(), BadKey::Malformed),
            ("picket", "hunter2!".into(), BadKey::Malformed),
            ("picket", key[..24].into(), BadKey::Malformed),
            ("picket", text(2, &[9; 16]), BadKey::Malformed),
            ("picket", text(3, &[9; 16]), BadKey::Type(3)),
            ("picket", STANDARD.encode(&key), BadKey::EncodedTwice),
            ("picket", format!("[client.picket]\n\tkey = {key}\n"), BadKey::Keyring),
        ] {
            assert_eq!(User::new(name, &key), Err(why), "{name} {key}");
        }
    }
}
