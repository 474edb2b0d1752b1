//! NodeHealthCheck's requests, and how to find a node's.

use kube::api::ObjectMeta;
use picket_api::FailoverRemediation;

use super::{Cached, Store, Tag};
use crate::time::Moment;

const BY_NODE: u8 = 0;

impl Cached for FailoverRemediation {
    type Object = Self;

    fn from_api(mut object: Self, _: Moment) -> Self {
        object.metadata.managed_fields = None;
        object
    }

    /// `NAMESPACE/NAME`.
    fn key(object: &ObjectMeta) -> String {
        [&object.namespace, &object.name].map(|it| it.as_deref().unwrap_or_default()).join("/")
    }

    fn tags(&self) -> Vec<Tag> {
        vec![Tag::new(BY_NODE, self.node_name())]
    }
}

impl Store<FailoverRemediation> {
    pub(crate) fn naming(&self, node: &str) -> impl Iterator<Item = &FailoverRemediation> {
        self.tagged(Tag::new(BY_NODE, node)).filter(move |it| it.node_name() == node)
    }
}
