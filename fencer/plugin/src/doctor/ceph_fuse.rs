//! ceph-fuse drops what it has cached when it is blocklisted, and then lets an fsync of that succeed.

use picket_api::NodeHealth;
use picket_api::node_health::ClientKind;
use picket_fencer::plan::names;
use serde_json::Value;

use super::facts::ceph_setting;
use super::{Facts, Judgement, ok, unknown, warning};

const HARM: &str =
    "with its cache on, it can report a write as synced that a fence has kept from Ceph";

fn runs_ceph_fuse(health: &NodeHealth) -> bool {
    let mut clients =
        health.report().into_iter().flat_map(|it| &it.clients).flat_map(|it| &it.found);
    clients.any(|it| it.kind == ClientKind::Process && it.name.starts_with("ceph-fuse"))
}

fn has_cache_off(config: &Value) -> bool {
    let value =
        ["client", "global"].into_iter().find_map(|it| ceph_setting(config, it, "client_oc"));
    value.is_some_and(|value| value.eq_ignore_ascii_case("false") || value == "0")
}

pub fn cache(facts: &Facts) -> Judgement {
    facts.need("nodehealths")?;
    let healths = facts.inventory.snapshot.healths.iter();
    let nodes = Vec::from_iter(healths.filter(|it| runs_ceph_fuse(it.1)).map(|it| it.0));
    let found = format!("ceph-fuse runs on {}", names(&nodes));
    Ok(vec![match facts.ceph_configs.as_deref().unwrap_or_default() {
        _ if nodes.is_empty() => ok("no node mounts CephFS with ceph-fuse"),
        [] => unknown(format!(
            "{found}, and {HARM}; check that `ceph config get client client_oc` is false"
        )),
        configs if configs.iter().all(|it| has_cache_off(&it.1)) => {
            ok(format!("{found}, with its cache off"))
        }
        _ => warning(
            format!("{found}; {HARM}"),
            "in the CephCluster's spec.cephConfig.client, set client_oc: \"false\", and restart the pods that use CephFS. Reads and writes are then slower",
        ),
    }])
}
