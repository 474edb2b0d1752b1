//! Lifts the fence of an address that has passed to another node, and keeps the rest standing.

use std::net::IpAddr;

use kube::ResourceExt;
use picket_api::failover::{Fence, FenceState};

use super::draft::Draft;
use super::requests;
use crate::plan::facts::NewHolder;
use crate::plan::reason::finding;
use crate::plan::rules::right_addresses::size_of_fence;
use crate::plan::rules::unfence_on_proof::{Blocker, is_handed_over};

fn new_holders<'a>(draft: &Draft<'a>) -> impl Iterator<Item = &'a NewHolder<'a>> {
    let failover = draft.failover;
    draft.facts.new_holders.iter().filter(move |it| {
        it.failover.name_any() == failover.name_any() && failover.fences().contains(it.fence)
    })
}

/// A claim that only an administrator can settle.
pub fn unsettled_claim(draft: &Draft) -> Option<Blocker> {
    let claim = new_holders(draft).find(|it| it.is_floating || !it.is_corroborated())?;
    let (holder, address) = (claim.node.name.clone(), claim.address);
    Some(if claim.is_floating {
        Blocker::AddressFloating { holder, address }
    } else {
        Blocker::AddressClaimed { holder, address }
    })
}

/// Stores the first address whose new holder has proven its claim.
pub fn consider(draft: &mut Draft) {
    let proven: Vec<_> =
        new_holders(draft).filter(|it| is_handed_over(draft.facts, it, draft.node())).collect();
    // Two backends may be one cluster, so an address goes on all of them or on none.
    // A request that may still land would fence the new holder again.
    let is_whole = |address: IpAddr| {
        let mut fences =
            draft.failover.fences().iter().filter(|it| it.cidrs.contains(&address.into()));
        let size = fences
            .clone()
            .map(|it| size_of_fence(&Fence { cidrs: Vec::new(), ..it.clone() }))
            .sum();
        draft.has_room(size)
            && fences.all(|fence| {
                !fence.unanswered
                    && proven.iter().any(|it| it.address == address && it.fence == fence)
            })
    };
    if let Some(NewHolder { node, address, .. }) = proven.iter().find(|it| is_whole(it.address)) {
        let message = format!(
            "{address} now belongs to {}, which has no Ceph client; lifting its fence",
            node.name
        );
        draft.record(finding("AddressInherited", message));
        split_off(draft, *address);
    }
}

/// An object's `cidrs` are never edited, so it is succeeded by one for the address and one for the rest.
fn split_off(draft: &mut Draft, address: IpAddr) {
    let cidr = address.into();
    let names_it = |fence: &Fence| fence.cidrs.contains(&cidr);
    while let Some(index) = draft.status.fences.iter().position(names_it) {
        let old = draft.status.fences[index].clone();
        let ceded = Fence { cidrs: vec![cidr], ..draft.successor_of(&old) };
        draft.status.ceded.push(ceded);
        let mut rest = draft.successor_of(&old);
        rest.cidrs.retain(|other| *other != cidr);
        draft.status.retired.push(old.name);
        draft.status.fences.splice(index..=index, (!rest.cidrs.is_empty()).then_some(rest));
    }
}

/// Drives the addresses in `ceded` towards lifted. Returns whether they all are.
pub fn lift(draft: &mut Draft) -> bool {
    let is_gone = |fence: &Fence| {
        fence.state == FenceState::Lifted && requests::lasting_object(draft.facts, fence).is_none()
    };
    if draft.status.ceded.iter().all(is_gone) {
        return true;
    }
    if let Some(unlifted) = requests::lift_all(draft, |status| &mut status.ceded) {
        draft.wait(unlifted.why(), unlifted.is_trouble());
    }
    false
}
