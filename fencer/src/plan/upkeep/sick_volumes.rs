//! Tells a sick volume's users. The agent knows a pod only by its UID and no claim at all, so the
//! fencer looks the names up, and the agent adds them to its report.

use k8s_openapi::api::core::v1::ObjectReference;
use picket_api::NodeHealth;
use picket_api::checks::{KnownNames, NamespacedName};

use crate::plan::action::{News, Plan};
use crate::plan::facts::{Facts, Topic};
use crate::plan::reason::finding;
use crate::plan::timing::PODS_TO_NAME;
use crate::snapshot::sick_volumes;

/// For the node's orders. `None` while nothing on it is sick.
pub fn names(facts: &Facts, node: &str, health: &NodeHealth) -> Option<KnownNames> {
    let mut names = KnownNames::default();
    for (_, volume) in sick_volumes(health) {
        let claim = volume
            .persistent_volume
            .as_ref()
            .and_then(|name| Some((name, facts.snapshot.volumes.get(name)?.claim.as_ref()?)));
        names.claims.extend(claim.map(|(volume, claim)| {
            (
                volume.clone(),
                NamespacedName { namespace: claim.namespace.clone(), name: claim.name.clone() },
            )
        }));
        for uid in volume.pods.iter().map(|pod| &pod.uid) {
            let known =
                health.spec.names.as_ref().and_then(|names| names.pods.get(uid)).cloned().or_else(
                    || {
                        let pod =
                            facts.pods(node, PODS_TO_NAME)?.iter().find(|pod| pod.uid == *uid)?;
                        Some(NamespacedName {
                            namespace: pod.namespace.clone(),
                            name: pod.name.clone(),
                        })
                    },
                );
            names.pods.extend(known.map(|known| (uid.clone(), known)));
        }
    }
    (names != KnownNames::default()).then_some(names)
}

/// Publishes an event on each affected pod and claim, once the report has their names.
pub fn announce(facts: &Facts, plan: &mut Plan) {
    for (node, health) in facts.snapshot.healths.sick_or_healing() {
        // The last word of a node that has gone is no news, however often it is read.
        let is_in_touch =
            || facts.snapshot.nodes.get(node).is_some_and(|node| node.ready.is_some());
        let Some(names) = health.spec.names.as_ref().filter(|_| is_in_touch()) else { continue };
        for (problem, volume) in sick_volumes(health) {
            let named_pods = volume.pods.iter().filter(|pod| pod.name.is_some());
            let pods = named_pods.filter_map(|pod| {
                names
                    .pods
                    .get(&pod.uid)
                    .map(|known| ("Pod", &known.namespace, &known.name, &pod.uid))
            });
            let bound = volume
                .claim
                .as_ref()
                .and(volume.persistent_volume.as_ref())
                .and_then(|name| facts.snapshot.volumes.get(name)?.claim.as_ref());
            let claim = bound
                .map(|claim| ("PersistentVolumeClaim", &claim.namespace, &claim.name, &claim.uid));
            for (kind, namespace, name, uid) in pods.chain(claim) {
                if facts.is_due(
                    node,
                    Topic::Announced(format!("{uid} {} {}", problem.reason, problem.subject)),
                    News::LIFETIME,
                ) {
                    let about = ObjectReference {
                        api_version: Some("v1".into()),
                        kind: Some(kind.into()),
                        namespace: Some(namespace.clone()),
                        name: Some(name.clone()),
                        uid: Some(uid.clone()),
                        ..Default::default()
                    };
                    plan.news.push(News {
                        about,
                        warning: true,
                        finding: finding(
                            &problem.reason,
                            format!("on node {node}, {}", problem.message),
                        ),
                    });
                }
            }
        }
    }
}
