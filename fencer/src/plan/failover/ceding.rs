//! Lifts the fence of an address that has passed to another node. The old machine cannot use it
//! any more, and the heir has to show that it is not that machine with its old clients. Its report
//! alone is not enough: a false one would unfence a machine that is cut off and still writes.

use std::net::IpAddr;
use std::time::Duration;

use kube::ResourceExt;
use picket_api::failover::{FENCED_ADDRESS_TAINT, Fence, FenceState};

use super::step::Step;
use super::unfencing;
use crate::plan::blocklist::LeaveToUnfence;
use crate::plan::heirs::Inheritance;
use crate::plan::pass::Topic;
use crate::plan::proof::{ANSWER_LIFETIME, Blocker};
use crate::plan::reason::{Reason, finding};
use crate::plan::{fenceable, storage_path};

/// The old owner's time to say that it still has the address.
const TIME_TO_OBJECT: Duration = Duration::from_secs(5);

fn claims<'s, 'a>(step: &Step<'s, 'a, '_>) -> Vec<&'s Inheritance<'a>> {
    let inheritances = step.cluster.inheritances.iter().filter(|it| {
        it.failover.name_any() == step.failover.name_any()
            && step.failover.fences().contains(it.fence)
    });
    inheritances.collect()
}

/// A claim that only an administrator can settle.
pub fn unsettled_claim(step: &Step) -> Option<Blocker> {
    let claim = claims(step).into_iter().find(|it| !it.is_corroborated())?;
    Some(Blocker::AddressClaimed { heir: claim.heir.name.clone(), address: claim.address })
}

/// Commits the first address whose heir has proven its claim.
pub fn consider(step: &mut Step) {
    let proven: Vec<_> =
        claims(step).into_iter().filter(|it| it.is_corroborated() && is_proven(step, it)).collect();
    // Two backends may be one cluster, so an address goes on all of them or on none.
    // A request that may still land would fence the heir again.
    let is_whole = |address: IpAddr| {
        let mut fences =
            step.failover.fences().iter().filter(|it| it.cidrs.contains(&address.into()));
        fences.all(|fence| {
            !fence.unanswered && proven.iter().any(|it| it.address == address && it.fence == fence)
        })
    };
    if let Some(Inheritance { heir, address, .. }) = proven.iter().find(|it| is_whole(it.address)) {
        let message = format!(
            "{address} now belongs to {}, which has no Ceph client; lifting its fence",
            heir.name
        );
        step.record(finding("AddressInherited", message));
        split_off(step, *address);
    }
}

fn is_proven(step: &mut Step, &Inheritance { heir, address, fence, .. }: &Inheritance) -> bool {
    let cluster = step.cluster;
    let owner = step.node();
    let others: Vec<_> = owner.iter().map(|owner| owner.name.as_str()).collect();
    let number = step.pass.roll_call(&heir.name, Topic::Inheritance, &others, ANSWER_LIFETIME);
    let owner_has_lost_it = owner.is_none_or(|owner| {
        let report = cluster.report(&owner.name);
        let claims = report.is_none_or(|it| it.addresses(&fence.backend).contains(&address));
        let answered = cluster.answer(&owner.name, number).is_some();
        let had_time = (step.pass.delivered(&owner.name, number))
            .is_some_and(|asked| step.pass.reached(asked + TIME_TO_OBJECT));
        if answered { !claims } else { had_time && owner.ready.is_none() }
    });
    let Ok(report) = fenceable::current_report(cluster, heir) else { return false };
    let has_no_client = report.clients.as_ref().is_some_and(|clients| {
        cluster.answers(&heir.name, clients.roll_call, number)
            && clients.found.is_empty()
            && clients.incomplete.is_none()
    });
    // Behind NAT, the old machine could still be using it too.
    let owns_it =
        report.backend(&fence.backend).is_some_and(|it| it.local_addresses.contains(&address));
    owner_has_lost_it
        && has_no_client
        && owns_it
        && heir.has_taint(FENCED_ADDRESS_TAINT)
        && storage_path::reaches(cluster, &heir.name, &fence.backend, number) == Some(true)
}

/// An object's `cidrs` are never edited, so it is succeeded by one for the address and one for the rest.
fn split_off(step: &mut Step, address: IpAddr) {
    let cidr = address.into();
    let names_it = |fence: &Fence| fence.cidrs.contains(&cidr);
    while let Some(index) = step.status.fences.iter().position(names_it) {
        let old = step.status.fences[index].clone();
        let ceded = Fence { cidrs: vec![cidr], ..step.successor_of(&old) };
        step.status.ceded.push(ceded);
        let mut rest = step.successor_of(&old);
        rest.cidrs.retain(|other| *other != cidr);
        step.status.retired.push(old.name);
        step.status.fences.splice(index..=index, (!rest.cidrs.is_empty()).then_some(rest));
    }
}

/// Drives the ceded addresses towards lifted. Returns whether they all are.
pub fn lift(step: &mut Step) -> bool {
    let Some(leave) = LeaveToUnfence::for_heirs(step.failover) else { return true };
    let is_gone = |fence: &Fence| {
        fence.state == FenceState::Lifted && step.cluster.snapshot.fences.get(&fence.name).is_none()
    };
    if step.status.ceded.iter().all(is_gone) {
        return true;
    }
    if let Some(unconfirmed) = unfencing::lift_all(step, &leave, |status| &mut status.ceded) {
        step.wait(unconfirmed.finding(), unconfirmed.is_trouble());
    }
    false
}
