//! The executor's reads past the caches.

use picket_fencer::snapshot::{Attachment, Pod, PodList};
use picket_fencer::time::Moment;

use super::executor::{Lesson, learn};
use super::layout::{NODES, node_named};
use super::{Basis, World, manifests};

impl World {
    fn asked(&self, basis: Basis) -> Moment {
        let process = self.fencers[basis.fencer].process.as_ref();
        process.map(|process| process.moment(basis.planned)).unwrap_or_default()
    }

    pub(super) fn list_pods(&self, node: &str, basis: Basis) -> Lesson {
        let found = node_named(node).into_iter().flat_map(|node| self.pods_on(node));
        let objects = found.map(|(number, pod)| manifests::pod(&self.layout, number, pod));
        let pods = objects.filter_map(Pod::distil).collect();
        let (node, asked) = (node.to_owned(), self.asked(basis));
        Box::new(move |snapshot, received| {
            snapshot.pods.insert(node, PodList { asked, received, pods });
        })
    }

    pub(super) fn read_lease(&self, node: &str, basis: Basis) -> Lesson {
        let found = self.api.leases.get(node).map(|it| learn(it.clone(), |s| &mut s.leases));
        let (node, asked) = (node.to_owned(), self.asked(basis));
        Box::new(move |snapshot, at| {
            found.into_iter().for_each(|learn| learn(snapshot, at));
            snapshot.lease_reads.insert(node, asked);
        })
    }

    pub(super) fn read_node(&self, node: &str, basis: Basis) -> Lesson {
        let found = self.api.nodes.get(node).map(|it| learn(it.clone(), |s| &mut s.nodes));
        let (node, asked) = (node.to_owned(), self.asked(basis));
        Box::new(move |snapshot, at| {
            let agrees = found.is_some() || snapshot.nodes.get(&node).is_none();
            found.into_iter().for_each(|learn| learn(snapshot, at));
            if agrees {
                snapshot.node_reads.insert(node, asked);
            }
        })
    }

    /// Each with the number of its volume.
    pub(super) fn attachments_of(&self, node: &str) -> impl Iterator<Item = (usize, Attachment)> {
        self.kubernetes.attachments.iter().enumerate().filter_map(move |(number, attachment)| {
            let uid = attachment.filter(|it| NODES[it.node] == node)?.uid.to_string();
            let volume = self.layout.volumes[number].name.clone();
            Some((number, Attachment { name: format!("{volume}-{node}"), uid, volume }))
        })
    }

    pub(super) fn list_attachments(&self, node: &str, basis: Basis) -> Lesson {
        let found = self.attachments_of(node).map(|(_, attachment)| attachment).collect();
        let (node, asked) = (node.to_owned(), self.asked(basis));
        Box::new(move |snapshot, _| drop(snapshot.attachments.insert(node, (asked, found))))
    }
}
