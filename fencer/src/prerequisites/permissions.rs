//! The permissions that the fencer needs, and which of them it lacks.

use std::collections::BTreeSet;
use std::fmt;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
    SelfSubjectRulesReview, SelfSubjectRulesReviewSpec,
};
use kube::{Api, Client};
use picket_daemon::client::call;

use crate::cache::LEASE_NAMESPACE;
use crate::snapshot::{CSI_CONFIG_MAPS, NODE_FEATURE_CRD};

const REVIEWS_AT_ONCE: usize = 4;

/// Each as `RESOURCE[.GROUP][/SUBRESOURCE]`, with its verbs.
type Rules = &'static [(&'static str, &'static str)];

const CLUSTER_WIDE: Rules = &[
    ("cephbackends.picket.dev", "list watch"),
    ("cephbackends.picket.dev/status", "update"),
    ("failoverpolicies.picket.dev", "list watch"),
    ("failoverpolicies.picket.dev/status", "update"),
    ("nodehealths.picket.dev", "list watch create update delete"),
    ("nodehealths.picket.dev/status", "patch"),
    ("failovers.picket.dev", "get list watch create patch delete"),
    ("failovers.picket.dev/status", "update"),
    ("failoverremediations.picket.dev", "get list watch"),
    ("failoverremediations.picket.dev/status", "update"),
    ("networkfences.csiaddons.openshift.io", "get list watch create patch delete"),
    ("networkfenceclasses.csiaddons.openshift.io", "list watch"),
    ("csiaddonsnodes.csiaddons.openshift.io", "list"),
    ("leases.coordination.k8s.io", "list patch"),
    ("volumeattachments.storage.k8s.io", "list patch delete"),
    ("storageclasses.storage.k8s.io", "list watch"),
    ("nodes", "get list watch patch"),
    ("nodes/status", "patch"),
    ("pods", "list delete"),
    ("pods/eviction", "create"),
    ("pods/status", "patch"),
    ("persistentvolumes", "list watch"),
    ("events", "list"),
    ("events.events.k8s.io", "create"),
];
const AMONG_NODE_LEASES: Rules = &[("leases.coordination.k8s.io", "get list watch")];
const AT_HOME: Rules = &[("pods", "watch"), ("leases.coordination.k8s.io", "get create update")];
const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub verb: String,
    /// As `RESOURCE[.GROUP][/SUBRESOURCE]`.
    pub resource: String,
    pub name: Option<String>,
    pub namespace: Option<String>,
}

impl fmt::Display for Permission {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.verb, self.resource)?;
        self.name.iter().try_for_each(|name| write!(out, " {name}"))?;
        self.namespace.iter().try_for_each(|namespace| write!(out, " in {namespace}"))
    }
}

/// All that a fencer in this namespace needs. The chart grants exactly these.
pub fn needed(home: &str) -> BTreeSet<Permission> {
    let mut needed = BTreeSet::new();
    let mut need = |resource: &str, verbs: &str, name: Option<&str>, namespace: Option<&str>| {
        needed.extend(verbs.split(' ').map(|verb| Permission {
            verb: verb.into(),
            resource: resource.into(),
            name: name.map(Into::into),
            namespace: namespace.map(Into::into),
        }));
    };
    for (rules, namespace) in
        [(CLUSTER_WIDE, None), (AMONG_NODE_LEASES, Some(LEASE_NAMESPACE)), (AT_HOME, Some(home))]
    {
        rules.iter().for_each(|(resource, verbs)| need(resource, verbs, None, namespace));
    }
    for (name, _) in CSI_CONFIG_MAPS {
        need("configmaps", "list watch", Some(name), None);
    }
    need(DEFINITIONS, "list watch", Some(NODE_FEATURE_CRD), None);
    for name in picket_api::crds::names() {
        need(DEFINITIONS, "get", Some(name), None);
    }
    needed
}

impl Permission {
    fn attributes(&self) -> ResourceAttributes {
        let (kind, subresource) = self.resource.split_once('/').unwrap_or((&self.resource, ""));
        let (resource, group) = kind.split_once('.').unwrap_or((kind, ""));
        ResourceAttributes {
            verb: Some(self.verb.clone()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            ..Default::default()
        }
    }

    async fn is_granted(&self, client: &Client) -> kube::Result<bool> {
        let resource_attributes = Some(self.attributes());
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
        let question = SelfSubjectAccessReview { spec, ..Default::default() };
        let answer = call(Api::all(client.clone()).create(&Default::default(), &question)).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}

/// Asks about each permission, unless the account's rules are those under which it had them all.
#[derive(Default)]
pub struct Review {
    passed_under: Option<BTreeSet<String>>,
}

impl Review {
    pub async fn missing(&mut self, client: &Client) -> kube::Result<Vec<Permission>> {
        let home = client.default_namespace();
        let mut rules = rules_in(client, home).await?;
        rules.extend(rules_in(client, LEASE_NAMESPACE).await?);
        if self.passed_under.as_ref() == Some(&rules) {
            return Ok(Vec::new());
        }
        let ask = async |permission: Permission| -> kube::Result<_> {
            Ok((!permission.is_granted(client).await?).then_some(permission))
        };
        let answers = stream::iter(needed(home)).map(ask).buffered(REVIEWS_AT_ONCE);
        let missing: Vec<_> =
            answers.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        self.passed_under = missing.is_empty().then_some(rules);
        Ok(missing)
    }
}

/// Only to be compared: an authorizer other than RBAC may not list its rules.
async fn rules_in(client: &Client, namespace: &str) -> kube::Result<BTreeSet<String>> {
    let spec = SelfSubjectRulesReviewSpec { namespace: Some(namespace.into()) };
    let question = SelfSubjectRulesReview { spec, ..Default::default() };
    let answer = call(Api::all(client.clone()).create(&Default::default(), &question)).await?;
    let rules = answer.status.into_iter().flat_map(|status| status.resource_rules);
    Ok(rules.map(|rule| format!("{namespace} {rule:?}")).collect())
}
