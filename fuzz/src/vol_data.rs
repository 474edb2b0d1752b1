//! The kubelet's `vol_data.json`.

use fastrand::Rng;
use picket_agent::host::kubelet::parse_vol_data;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::json;

use crate::sample::{Sample, draw};
use crate::values;

/// What is accepted names a volume, and is refused when it is cut off.
pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let text = text.trim();
    if let Ok(id) = parse_vol_data(text) {
        assert!(!id.driver.is_empty() && !id.handle.is_empty(), "{text}");
        assert!(parse_vol_data(&text[..text.floor_char_boundary(text.len() - 1)]).is_err());
    }
}

pub fn sample(rng: &mut Rng) -> Vec<u8> {
    draw(samples(), rng)
}

pub(crate) fn samples() -> impl Strategy<Value = Sample> {
    (values::text(), values::text(), values::text(), any::<Index>()).prop_map(
        |(driver, name, handle, cut)| {
            let text = json!({"driverName": driver, "specVolID": name, "volumeHandle": handle});
            Sample::text(text.to_string(), move |text| {
                for name in [&driver, &handle] {
                    assert!(
                        parse_vol_data(&text.replace(&format!(":{}", json!(name)), ":\"\""))
                            .is_err()
                    );
                }
                let id = parse_vol_data(text).expect("it is well-formed");
                assert_eq!((&id.driver, &id.handle), (&driver, &handle));
                assert!(
                    parse_vol_data(&text[..text.floor_char_boundary(cut.index(text.len()))])
                        .is_err()
                );
            })
        },
    )
}
