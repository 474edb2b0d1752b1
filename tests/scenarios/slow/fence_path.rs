//! The node that dies also ran the machinery that should fail it over.

use anyhow::{Error, Result};
use picket_lab::{Office, Part, Storage, Way, scenario};
use serde_json::json;

use crate::expect;
use picket_lab::casualties;

#[test]
fn losing_the_fencer_or_any_part_of_the_fence_path_with_the_node_stalls_nothing() -> Result<()> {
    casualties::play(|case, times| eprintln!("{}: writing after {:.1?}", case.name, times.writing))
}

/// Its Lease lasts 137 s, and the next attacher looks at that only every 26 to 57 s.
#[test]
fn no_failover_waits_for_an_attachers_lease_that_names_a_deleted_pod_or_a_node() -> Result<()> {
    scenario(expect::tuned_with(Way::Monitors), |lab| {
        let (provisioner, lease) = (
            Part::Provisioner(Storage::Rbd),
            "external-attacher-leader-rook-ceph-rbd-csi-ceph-com",
        );
        let holder = || {
            Ok::<_, Error>(
                lab.get(&format!("-n rook-ceph lease/{lease}"))?["spec"]["holderIdentity"].take(),
            )
        };
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        let fail_over = |owner| {
            lab.power_off("n2")?;
            expect::moved_off("n2", &writers, owner)?;
            let moved = expect::event(lab, "FencePathMoved")?;
            assert!(moved.contains(&format!("freed Lease {lease}, replaced pod")), "{moved}");
            lab.power_on("n2")?;
            expect::rejoined(lab, "n2")?;
            lab.kubectl(&["delete", "events", "--all"]).map(drop)
        };
        let deleted = lab.holder(Office::Attacher)?.pod;
        lab.kubectl(&["-n", "rook-ceph", "delete", "pod", &deleted])?;
        lab.wait_for_rollout("rook-ceph")?;
        assert_eq!(holder()?, deleted);
        fail_over(1)?;

        lab.bring_writers_to("n2", &writers)?;
        let spec = json!({"spec": {"replicas": 0, "template": {"spec": {"hostNetwork": true}}}});
        lab.patch("-n rook-ceph deployment/csi-rbdplugin-provisioner", &spec)?;
        lab.place(provisioner, &["n2", "n3"])?;
        assert_eq!(holder()?, "n2");
        fail_over(3)
    })
}
