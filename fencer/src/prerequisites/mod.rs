//! Finds out whether the fencer has its CRDs and its permissions, and says what it lacks.

mod conditions;
mod definitions;
pub mod permissions;

use std::time::Duration;

use kube::Client;
use picket_daemon::client::describe;
use picket_daemon::endpoint::register;
use prometheus::{IntGaugeVec, Registry, opts};
use strum::VariantNames;
use tokio::sync::watch;

use crate::leader::{self, Term};
use crate::time::Clock;
use conditions::Publisher;
use permissions::{Permission, Review};

/// The condition on the fencer's own pod, which exists even when no CRD does.
pub const OPERATIONAL: &str = "picket.dev/Operational";
/// Its reason when nothing is lacking.
const INSTALLED: &str = "Installed";

/// Each round is a few small reads.
const CHECK_EVERY: Duration = Duration::from_secs(30);
/// Longer than a leader's term, so that a Lease which has not changed in a round has no holder.
const RECHECK_EVERY: Duration = Duration::from_secs(6);
/// A fencer that starts while the API server is away must not be late when it is back.
const FIRST_CHECK_EVERY: Duration = Duration::from_millis(500);
/// How many permissions a message spells out.
const MAX_NAMED: usize = 8;

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr, VariantNames)]
pub(crate) enum Lack {
    #[error("the fencer does nothing while these CRDs are missing: {}; {APPLY_CRDS}", .0.join(", "))]
    CrdMissing(Vec<String>),
    #[error(
        "the CRD {name} is older than this fencer and lacks {lacks}, so the fencer does nothing; {APPLY_CRDS}"
    )]
    CrdOutdated { name: String, lacks: String },
    #[error("the fencer may not {}; apply the RBAC of this release's chart", listed(.0))]
    PermissionMissing(Vec<Permission>),
}

const APPLY_CRDS: &str = "apply this release's chart, or what `picket-fencer crds` prints";

fn listed(missing: &[Permission]) -> String {
    let named: Vec<_> = missing.iter().take(MAX_NAMED).map(ToString::to_string).collect();
    match missing.len() - named.len() {
        0 => named.join(", "),
        more => format!("{}, and {more} more", named.join(", ")),
    }
}

/// Whether a policy's `Ready` has this reason because the fencer lacks something.
pub fn is_lack(reason: &str) -> bool {
    Lack::VARIANTS.contains(&reason)
}

/// `Ok`, or why the fencer must not act. A missing permission is no such reason: the rest of a
/// failover may well work.
pub(crate) type Clearance = Result<(), String>;

pub(crate) fn gauge(registry: &Registry) -> prometheus::Result<IntGaugeVec> {
    let help = "Whether the fencer has the CRDs and the permissions that it needs.";
    register(registry, IntGaugeVec::new(opts!("picket_fencer_operational", help), &["reason"]))
}

pub(crate) async fn check(
    client: Client,
    clock: Clock,
    pod: Option<String>,
    gauge: IntGaugeVec,
    mut term: watch::Receiver<Term>,
    clearance: watch::Sender<Clearance>,
) {
    let mut publisher = Publisher::new(client.clone(), clock, pod);
    let mut review = Review::default();
    let leads = |term: &Term| leader::leads(term, clock.moment());
    let mut of_crds = loop {
        match definitions::lack(&client).await {
            Ok(lack) => break lack,
            Err(_) => tokio::time::sleep(FIRST_CHECK_EVERY).await,
        }
    };
    let (mut of_permissions, mut said) = (None, None);
    loop {
        clearance.send_replace(of_crds.as_ref().map_or(Ok(()), |lack| Err(lack.to_string()))).ok();
        let mut round = review.missing(&client).await.map(|missing| {
            of_permissions = (!missing.is_empty()).then_some(Lack::PermissionMissing(missing));
        });
        let lack = of_crds.clone().or_else(|| of_permissions.clone());
        let led = leads(&term.borrow());
        if lack.is_some() || round.is_ok() {
            show(&gauge, std::mem::replace(&mut said, lack.clone()), lack.as_ref());
            round = publisher.publish(lack.as_ref(), led).await;
        }
        if let Err(error) = &round {
            tracing::debug!(error = describe(error), "cannot check the prerequisites");
        }
        let is_settled = lack.is_none() && round.is_ok();
        tokio::select! {
            () = tokio::time::sleep(if is_settled { CHECK_EVERY } else { RECHECK_EVERY }) => {}
            // A new leader withdraws what was said while there was none.
            Ok(_) = term.wait_for(leads), if !led => {}
        }
        // Without an answer the last finding stands, so that a slow API server stops no failover.
        of_crds = definitions::lack(&client).await.unwrap_or(of_crds);
    }
}

fn show(gauge: &IntGaugeVec, before: Option<Lack>, lack: Option<&Lack>) {
    let reason = lack.map_or(INSTALLED, Into::into);
    gauge.reset();
    gauge.with_label_values(&[reason]).set(lack.is_none().into());
    match lack {
        _ if before.as_ref() == lack => {}
        Some(lack) => tracing::error!(reason, "{lack}"),
        None => tracing::info!(reason, "the fencer has all that it needs again"),
    }
}
