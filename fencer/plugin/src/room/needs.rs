//! What a pod asks of a node, as far as the scheduler's simple filters go.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Container, Node, NodeSelector, NodeSelectorRequirement, PodSpec, Toleration,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube_quantity::ParsedQuantity;
use picket_fencer::snapshot::tolerates;

/// In thousandths, by the name of the resource.
pub type Amounts = BTreeMap<String, i128>;

#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub requests: Amounts,
    node_selector: BTreeMap<String, String>,
    affinity: Option<NodeSelector>,
    tolerations: Vec<Toleration>,
}

pub fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    let each = quantities.into_iter().flatten().filter_map(|(name, quantity)| {
        let amount = ParsedQuantity::try_from(quantity).ok()?.to_bytes_f64()?;
        Some((name.clone(), (amount * 1000.0).round() as i128))
    });
    each.collect()
}

pub fn merge(into: &mut Amounts, other: &Amounts, how: fn(i128, i128) -> i128) {
    for (name, amount) in other {
        let own = into.entry(name.clone()).or_default();
        *own = how(*own, *amount);
    }
}

/// An init container runs alone, but for the sidecars that have started before it.
fn requests(spec: &PodSpec) -> Amounts {
    let of = |it: &Container| amounts(it.resources.as_ref().and_then(|it| it.requests.as_ref()));
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for container in spec.init_containers.iter().flatten() {
        let mut now = running.clone();
        merge(&mut now, &of(container), i128::saturating_add);
        merge(&mut peak, &now, i128::max);
        if container.restart_policy.as_deref() == Some("Always") {
            running = now;
        }
    }
    spec.containers.iter().for_each(|it| merge(&mut running, &of(it), i128::saturating_add));
    merge(&mut peak, &running, i128::max);
    peak.extend(amounts(spec.resources.as_ref().and_then(|it| it.requests.as_ref())));
    merge(&mut peak, &amounts(spec.overhead.as_ref()), i128::saturating_add);
    peak.insert("pods".into(), 1000);
    peak.retain(|_, amount| *amount > 0);
    peak
}

impl Needs {
    pub fn of(spec: &PodSpec) -> Self {
        let affinity = spec.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
        Self {
            requests: requests(spec),
            node_selector: spec.node_selector.clone().unwrap_or_default(),
            affinity: affinity
                .and_then(|it| it.required_during_scheduling_ignored_during_execution.clone()),
            tolerations: spec.tolerations.clone().unwrap_or_default(),
        }
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.node_selector.iter().all(|(label, value)| node.labels().get(label) == Some(value))
            && self.affinity.as_ref().is_none_or(|affinity| selects(affinity, node))
    }

    /// The key of a taint that keeps the pod off.
    pub fn barred_by<'n>(&self, node: &'n Node) -> Option<&'n str> {
        let taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
        let mut hard = taints.filter(|taint| taint.effect != "PreferNoSchedule");
        let taint = hard.find(|taint| !self.tolerations.iter().any(|it| tolerates(it, taint)))?;
        Some(&taint.key)
    }
}

/// Any one term has to match, and an empty one matches nothing.
pub fn selects(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| {
        let labels =
            term.match_expressions.iter().flatten().map(|it| (it, node.labels().get(&it.key)));
        let fields = term.match_fields.iter().flatten().map(|it| (it, node.metadata.name.as_ref()));
        let mut all = labels.chain(fields).peekable();
        all.peek().is_some() && all.all(|(requirement, value)| meets(requirement, value))
    })
}

fn meets(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    match requirement.operator.as_str() {
        "In" => value.is_some_and(|it| values.contains(it)),
        "NotIn" => value.is_none_or(|it| !values.contains(it)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, limit)| value > limit),
        "Lt" => numbers.is_some_and(|(value, limit)| value < limit),
        _ => false,
    }
}
