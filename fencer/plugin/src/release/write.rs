//! Sets the override so that it counts.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use picket_api::Failover;
use picket_api::failover::Override;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::effect::override_after;
use crate::api::{Failure, Server};

/// Long enough for a standby fencer to take over.
const FENCER_DEADLINE: Duration = Duration::from_secs(30);
const POLL_EVERY: Duration = Duration::from_millis(250);

/// `is_as_shown` says whether the confirmation still holds for a later version of the object.
pub async fn set_override(
    server: &Server,
    shown: &Failover,
    is_as_shown: impl Fn(&Failover) -> bool,
) -> Result<()> {
    let (name, node) = (shown.name_any(), &shown.spec.node_name);
    let is_set = shown.spec.override_.is_some();
    let (first, done) = if is_set { (None, "removed") } else { (Some(Override::NodeIsOff), "set") };
    patch(server, shown, first).await.map_err(|failure| match failure.code {
        Some(404 | 409) => anyhow!(
            "Failover {name} has changed since it was shown, so nothing was changed; see `kubectl picket explain {node}`"
        ),
        None => anyhow!(
            "{failure}; the override may have been {done}, so see `kubectl picket explain {node}`"
        ),
        Some(_) => anyhow!(failure),
    })?;
    if is_set {
        set_again(server, shown, is_as_shown).await.with_context(|| {
            format!("the old override of Failover {name} is removed, but setting a new one failed")
        })?;
    }
    Ok(())
}

async fn set_again(
    server: &Server,
    shown: &Failover,
    is_as_shown: impl Fn(&Failover) -> bool,
) -> Result<()> {
    let (name, node) = (shown.name_any(), &shown.spec.node_name);
    let deadline = Instant::now() + FENCER_DEADLINE;
    while Instant::now() < deadline {
        let latest = server.call(server.all::<Failover>().get(&name)).await?;
        ensure!(
            latest.uid() == shown.uid() && latest.spec.override_.is_none() && is_as_shown(&latest),
            "it has changed since it was shown; see `kubectl picket explain {node}`"
        );
        if override_after(&latest).is_some() {
            match patch(server, &latest, Some(Override::NodeIsOff)).await {
                Err(failure) if failure.code == Some(409) => {}
                Err(failure) if failure.code.is_none() => {
                    bail!("{failure}; it may have been set, so see `kubectl picket explain {node}`")
                }
                outcome => return Ok(outcome?),
            }
        }
        sleep(POLL_EVERY).await;
    }
    bail!(
        "no fencer has written status.overrideAfter within {FENCER_DEADLINE:?}; run `kubectl picket doctor`, and then release {node} again"
    )
}

/// If the node has come back meanwhile, the status has changed, and so has the version.
async fn patch(server: &Server, seen: &Failover, value: Option<Override>) -> Result<(), Failure> {
    let patch = Patch::Merge(json!({
        "metadata": {"uid": seen.metadata.uid, "resourceVersion": seen.metadata.resource_version},
        "spec": {"override": value},
    }));
    let api = server.all::<Failover>();
    server.call(api.patch(&seen.name_any(), &PatchParams::default(), &patch)).await.map(drop)
}
