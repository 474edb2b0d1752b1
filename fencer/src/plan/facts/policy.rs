//! A `FailoverPolicy`, with its selectors parsed.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use picket_api::FailoverPolicy;
use picket_api::failover::Finding;
use picket_api::failover_policy::{FailoverPolicySpec, Mode};

use super::leases::Headcount;
use crate::snapshot::{Node, Pod};

pub struct Policy<'a> {
    pub name: String,
    pub nodes: Selection,
    pub object: &'a FailoverPolicy,
    pub excluded_pods: Option<Selection>,
    pub(super) headcount: OnceCell<Headcount>,
    /// How many of the nodes that make up its quorum are down.
    pub voters_down: OnceCell<usize>,
    /// Its nodes whose failovers could begin but for the limits.
    pub waiting_for_slots: OnceCell<BTreeSet<String>>,
    pub nodes_with_slots: OnceCell<BTreeSet<String>>,
    /// Why there is no room for a node, by whether it is in the first of those sets and the second.
    pub lack_of_room: [[OnceCell<Option<Finding>>; 2]; 2],
}

impl<'a> Policy<'a> {
    pub fn new(object: &'a FailoverPolicy) -> Self {
        Self {
            name: object.name_any(),
            nodes: Selection::new(object.spec.node_selector.as_ref()),
            object,
            headcount: OnceCell::new(),
            voters_down: OnceCell::new(),
            waiting_for_slots: OnceCell::new(),
            nodes_with_slots: OnceCell::new(),
            lack_of_room: Default::default(),
            excluded_pods: (object.spec.workloads.iter().flat_map(|it| &it.exclude_pods).next())
                .map(|selector| Selection::new(Some(selector))),
        }
    }

    /// A selector that cannot be read might have meant any pod.
    pub fn excludes(&self, pod: &Pod) -> bool {
        let workloads = self.object.spec.workloads.as_ref();
        workloads.is_some_and(|workloads| workloads.exclude_namespaces.contains(&pod.namespace))
            || (self.excluded_pods.as_ref())
                .is_some_and(|it| it.error().is_some() || it.matches(&pod.labels))
    }

    /// `None` while it only observes.
    pub fn enforced(&self) -> Option<&'a FailoverPolicySpec> {
        Some(&self.object.spec).filter(|spec| spec.mode == Mode::Enforce)
    }

    pub fn ignores(&self, driver: &str) -> bool {
        let mut ignored = self.object.spec.workloads.iter().flat_map(|it| &it.ignore_drivers);
        ignored.any(|it| it.eq_ignore_ascii_case(driver))
    }

    pub fn evicts_stateless(&self) -> bool {
        self.object.spec.workloads.as_ref().is_some_and(|it| it.evict_stateless)
    }
}

/// What a label selector picks. An invalid one picks nothing.
pub struct Selection(Result<Selector, String>);

impl Selection {
    pub fn new(selector: Option<&LabelSelector>) -> Self {
        Self(
            Selector::try_from(selector.cloned().unwrap_or_default())
                .map_err(|error| error.to_string()),
        )
    }

    pub fn contains(&self, node: &Node) -> bool {
        self.matches(&node.labels)
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.as_ref().is_ok_and(|selector| selector.matches(labels))
    }

    pub fn error(&self) -> Option<String> {
        self.0.as_ref().err().cloned()
    }
}
