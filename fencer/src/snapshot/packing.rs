//! Keeps a part of an object that is seldom read as compressed JSON.

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Of the levels of compression.
const FASTEST: u8 = 1;

pub fn pack(part: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(part).map(|text| compress_to_vec(&text, FASTEST)).unwrap_or_default()
}

/// `None` if nothing was packed.
pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let bytes = Some(bytes).filter(|it| !it.is_empty())?;
    serde_json::from_slice(&decompress_to_vec(bytes).ok()?).ok()
}
