//! A stand-in for the csi-addons controller.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use kube::ResourceExt;
use picket_fencer::network_fence::{NetworkFence, NetworkFenceStatus, Wanted};

use super::ceph::{Entry, FIVE_YEARS, Form, Lifter, Origin};
use super::layout::cluster_named;
use super::time::{MINUTE, Ms, Outage, SECOND};
use super::{Event, World, note};

const FINALIZER: &str = "csiaddons.openshift.io/network-fence";
const REQUEST_TIMEOUT: Ms = 3 * MINUTE;

/// How the names of other people's objects begin.
pub const FOREIGN: &str = "foreign-";

#[derive(Default)]
pub struct CsiAddons {
    /// With no connection to a sidecar, no status is written.
    pub disconnected: Outage,
    pub failing: Outage,
    pub slow: Outage,
    pub hanging: Outage,
    /// Every request to the second Ceph cluster fails.
    pub second_cluster_down: Outage,
    /// Whether a request has ever timed out, or a pod that may have had one was lost.
    pub has_left_unanswered: bool,
    /// By the object's UID. A restart forgets them, and so replays every object.
    attempts: BTreeMap<String, Attempt>,
    /// Requests that have yet to reach Ceph.
    on_their_way: BTreeMap<usize, Rc<NetworkFence>>,
    requests_made: usize,
}

#[derive(Default)]
struct Attempt {
    done_with: Option<i64>,
    failures: u32,
    /// A new generation is tried at once.
    retry: Option<(Option<i64>, Ms)>,
    waiting: Option<Waiting>,
}

struct Waiting {
    request: usize,
    object: Rc<NetworkFence>,
    until: Ms,
    error: Option<&'static str>,
}

impl CsiAddons {
    pub fn is_idle(&self) -> bool {
        self.on_their_way.is_empty()
    }

    /// Whether an unfence that it no longer waits for has yet to reach Ceph.
    pub fn has_late_unfence(&self) -> bool {
        let waiting = || self.attempts.values().flat_map(|attempt| &attempt.waiting);
        self.on_their_way.iter().any(|(request, fence)| {
            fence.spec.fence_state == Wanted::Unfenced && waiting().all(|it| it.request != *request)
        })
    }

    fn cannot_reach(&self, fence: &NetworkFence, now: Ms) -> bool {
        self.second_cluster_down.at(now) && cluster_of(fence) == Some(1)
    }
}

pub fn is_foreign(fence: &NetworkFence) -> bool {
    fence.metadata.name.as_ref().is_some_and(|name| name.starts_with(FOREIGN))
}

pub fn addresses(fence: &NetworkFence) -> impl Iterator<Item = IpAddr> {
    fence.spec.cidrs.iter().filter_map(|cidr| cidr.split_once('/')?.0.parse().ok())
}

pub fn cluster_of(fence: &NetworkFence) -> Option<usize> {
    cluster_named(fence.spec.parameters.get("clusterID")?)
}

impl World {
    pub fn restart_csi_addons(&mut self) {
        self.csi_addons.attempts.clear();
        self.after(Event::CsiAddons, 100..=3000);
    }

    /// Whether it sits out a timeout or a backoff, after which a request can succeed.
    pub fn csi_addons_bides_its_time(&self) -> bool {
        let (csi, soon) = (&self.csi_addons, self.now + 2 * SECOND);
        let fences = self.api.fences.all().filter(|fence| !csi.cannot_reach(fence, self.now));
        fences.filter_map(|fence| csi.attempts.get(fence.metadata.uid.as_ref()?)).any(|attempt| {
            attempt.waiting.as_ref().is_some_and(|waiting| waiting.until > soon)
                || attempt.retry.is_some_and(|(_, due)| due > self.now)
        })
    }

    pub(super) fn run_csi_addons(&mut self) {
        if self.api.down.at(self.now) || !self.controller_runs() {
            return;
        }
        for fence in self.api.fences.all().cloned().collect::<Vec<_>>() {
            let uid = fence.uid().unwrap_or_default();
            let mut attempt = self.csi_addons.attempts.remove(&uid).unwrap_or_default();
            self.reconcile(&fence.name_any(), &mut attempt);
            self.csi_addons.attempts.insert(uid, attempt);
        }
    }

    /// One object is reconciled by one worker at a time.
    fn reconcile(&mut self, name: &str, attempt: &mut Attempt) {
        let now = self.now;
        if let Some(answered) = attempt.waiting.take_if(|waiting| waiting.until <= now) {
            self.write_result(answered, attempt);
        }
        if let Some(waiting) = &attempt.waiting {
            return self.agenda.add(Event::CsiAddons, waiting.until);
        }
        let Some(stored) = self.api.fences.get(name) else { return };
        let generation = stored.metadata.generation;
        if stored.metadata.deletion_timestamp.is_some() {
            // Ceph's blocklist stays as it is.
            let _ = self.api.fences.update(now, name, None, |it| it.finalizers_mut().clear());
            return;
        }
        if let Some((_, due)) = attempt.retry.filter(|(of, due)| *of == generation && *due > now) {
            return self.agenda.add(Event::CsiAddons, due);
        }
        if attempt.done_with == generation || self.csi_addons.disconnected.at(now) {
            return;
        }
        let Some(sidecar_answers) = self.leading_sidecar() else { return };
        let held = |fence: &mut NetworkFence| *fence.finalizers_mut() = vec![FINALIZER.into()];
        if let Ok(object) = self.api.fences.update(now, name, None, held) {
            let waiting = self.send(object, sidecar_answers);
            self.agenda.add(Event::CsiAddons, waiting.until);
            attempt.waiting = Some(waiting);
        }
    }

    fn send(&mut self, object: Rc<NetworkFence>, sidecar_answers: bool) -> Waiting {
        let (now, dice, csi) = (self.now, &mut self.dice, &mut self.csi_addons);
        let took = dice.within(if csi.slow.at(now) { 2000..=20_000 } else { 100..=1100 });
        let timed_out = Some("rpc error: code = DeadlineExceeded desc = context deadline exceeded");
        let (lands, answered, error) = if !sidecar_answers {
            (None, REQUEST_TIMEOUT, timed_out)
        } else if csi.cannot_reach(&object, now) {
            (None, took, Some("rpc error: code = Internal desc = permission denied"))
        } else if csi.hanging.at(now) {
            let lands = dice.percent(70).then(|| dice.within(SECOND..=REQUEST_TIMEOUT + MINUTE));
            (lands, REQUEST_TIMEOUT, timed_out)
        } else if csi.failing.at(now) {
            let lands = dice.percent(30).then_some(took / 2);
            (lands, took, Some("rpc error: code = Internal desc = exit status 1"))
        } else {
            (Some(dice.within(took / 4..=took - 1)), took, None)
        };
        csi.has_left_unanswered |= error == timed_out;
        csi.requests_made += 1;
        let request = csi.requests_made;
        if let Some(after) = lands {
            csi.on_their_way.insert(request, object.clone());
            self.agenda.add(Event::RequestLands(request), now + after);
        }
        note!(
            self,
            "csi-addons asks for {} to be {:?}",
            object.name_any(),
            object.spec.fence_state
        );
        Waiting { request, object, until: now + answered, error }
    }

    fn write_result(&mut self, Waiting { object, error, .. }: Waiting, attempt: &mut Attempt) {
        let (result, message) = match (error, object.spec.fence_state) {
            (Some(error), _) => ("Failed", error),
            (None, Wanted::Fenced) => ("Succeeded", "fencing operation successful"),
            (None, Wanted::Unfenced) => ("Succeeded", "unfencing operation successful"),
        };
        let (name, version) = (object.name_any(), object.metadata.resource_version.as_deref());
        let status = Some(NetworkFenceStatus { result: result.into(), message: message.into() });
        let written = self.api.fences.update(self.now, &name, version, |it| it.status = status);
        note!(
            self,
            "csi-addons on {name}: {message}{}",
            if written.is_ok() { "" } else { " (conflict)" }
        );
        if written.is_ok() && error.is_none() {
            *attempt = Attempt { done_with: object.metadata.generation, ..Default::default() };
        } else {
            attempt.failures += 1;
            let backoff = 250 << attempt.failures.min(7);
            attempt.retry = Some((object.metadata.generation, self.now + backoff));
        }
    }

    pub(super) fn land_request(&mut self, request: usize) {
        let Some(object) = self.csi_addons.on_their_way.remove(&request) else { return };
        let Some(cluster) = cluster_of(&object) else { return };
        let mut waiting = self.csi_addons.attempts.values().flat_map(|attempt| &attempt.waiting);
        let lingered = !waiting.any(|it| it.request == request && it.until > self.now);
        for address in addresses(&object) {
            let wanted = object.spec.fence_state;
            note!(
                self,
                "Ceph {cluster}: {address} is {wanted:?}{}",
                if lingered { ", late" } else { "" }
            );
            if wanted == Wanted::Fenced {
                let origin = match (is_foreign(&object), lingered) {
                    (true, _) => Origin::Foreign,
                    (false, true) => Origin::Lingering,
                    (false, false) => Origin::Picket,
                };
                let entry = Entry { origin, since: self.now, lasts: FIVE_YEARS };
                self.blocklists[cluster].add((address, Form::Range), entry);
            } else {
                self.unblock(
                    cluster,
                    (address, Form::Range),
                    Lifter::Fence(object.clone()),
                    lingered,
                );
            }
        }
        self.stir_kubernetes();
    }
}
