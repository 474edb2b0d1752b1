//! Why the manual has ceph-fuse run without its cache.

use anyhow::Result;
use picket_lab::{CephRelease, Options, scenario};

use crate::by_hand::without_picket;

#[test]
fn only_with_its_cache_does_a_fenced_client_acknowledge_a_write_that_it_drops() -> Result<()> {
    for ceph in [CephRelease::Installed, CephRelease::Current] {
        scenario(Options { ceph, ..without_picket() }, |lab| {
            let fsync = |flags: &[&str]| {
                lab.on("ceph", &[&["timeout", "120", "/run/machines/fsync.sh"], flags].concat())
            };
            assert_eq!(fsync(&[])?.trim(), "acknowledged new");
            assert_eq!(fsync(&["--client_oc=true"])?.trim(), "acknowledged old");
            Ok(())
        })?;
    }
    Ok(())
}
