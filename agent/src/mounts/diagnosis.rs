//! Judges volumes from surveys and the answers to probes. No I/O, and no clock.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use picket_api::checks::{Area, CheckOff, PodName, VolumeNames};

use super::fault::{self, Fault};
use super::inventory::Volume;
use super::probe::{Key, Method, Target};
use super::prober::Answer;
use super::rbd;
use super::survey::Survey;
use super::unseen::Unseen;
use crate::finding::{self, Finding, Reason};
use crate::host::mountinfo::Mount;

/// How long a state must last that the kubelet or a busy disk also passes through. Under one round.
pub const CONFIRM_AFTER: Duration = Duration::from_secs(4);
/// How many of a shared volume's pods a finding names.
const MAX_PODS: usize = 16;

#[derive(Clone, Default, PartialEq)]
pub struct Outcome {
    pub volumes: Vec<VolumeHealth>,
    pub findings: Vec<Finding>,
    pub checks_off: Vec<CheckOff>,
    /// Whether another survey, `CONFIRM_AFTER` later, could add a finding.
    pub is_unsettled: bool,
    /// Whether any probing has been done.
    pub is_probed: bool,
    /// The UIDs of the pods that have a volume whose client Ceph has blocklisted.
    pub blocklisted_pods: BTreeSet<String>,
}

#[derive(Clone, PartialEq)]
pub struct VolumeHealth {
    pub name: String,
    pub driver: String,
    /// `None` while it is unknown.
    pub healthy: Option<bool>,
}

/// Something that is a fault only if it lasts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    Stall { device: String, completed: u64 },
    Unmounted { pod_uid: String, volume: Option<String> },
    BadData(PathBuf),
    UnusedMapping(String),
    LostWatch(String),
    Detached,
    Unseen(Unseen),
}

#[derive(Default)]
pub struct Diagnosis {
    survey: Survey,
    /// When each doubt was first seen, and whether it has lasted.
    doubts: BTreeMap<Doubt, (Instant, bool)>,
    /// The mounts that were writable at some time.
    once_writable: BTreeSet<Identity>,
    answers: Option<BTreeMap<Key, (Target, Answer)>>,
    conclusions: Conclusions,
}

/// What follows from the rest of a diagnosis. Most rounds change nothing, and so leave it standing.
#[derive(Default)]
struct Conclusions {
    targets: OnceCell<Vec<Target>>,
    outcome: OnceCell<Outcome>,
}

/// A mount's id, device and place can all recur when its volume is staged again.
type Identity = (u32, String, PathBuf, Option<SystemTime>);

fn identity(survey: &Survey, mount: &Mount) -> Identity {
    let staged_at = mount.mount_point.ancestors().find_map(|folder| survey.staged_at.get(folder));
    (mount.id, mount.device.clone(), mount.mount_point.clone(), staged_at.copied())
}

fn key_of(mount: &Mount) -> Key {
    let method = if mount.fs_type == "ext4" { Method::StatAndXattr } else { Method::Stat };
    // A filesystem with no device has a server, on which one volume's folder can go stale alone.
    let root = mount.device.starts_with("0:").then(|| mount.root.clone());
    Key { lane: (mount.device.clone(), method), root }
}

fn key_of_device(mapping: &rbd::State) -> Key {
    Key { lane: (mapping.device.clone(), Method::ReadDevice), root: None }
}

impl Diagnosis {
    pub fn take_in(&mut self, survey: Survey, now: Instant) {
        let first_seen = |doubt: &Doubt| self.doubts.get(doubt).map_or(now, |(since, _)| *since);
        let doubts = doubts(&survey).into_iter().map(|doubt| (first_seen(&doubt), doubt));
        let doubts =
            doubts.map(|(since, doubt)| (doubt, (since, now - since >= CONFIRM_AFTER))).collect();
        if doubts != self.doubts || survey != self.survey {
            self.conclusions = Conclusions::default();
        }
        self.doubts = doubts;
        if Arc::ptr_eq(&survey.volumes, &self.survey.volumes)
            && survey.rbd.mappings == self.survey.rbd.mappings
        {
            self.survey = survey;
            return;
        }
        let mounts = survey.volumes.iter().flat_map(|volume| &volume.mounts);
        let identity = |mount: &Mount| identity(&survey, mount);
        let writable =
            |mount: &&Mount| !mount.read_only || self.once_writable.contains(&identity(mount));
        self.once_writable = mounts.filter(writable).map(identity).collect();
        self.survey = survey;
        // A probe of a place that is no longer mounted proves nothing, and device numbers are reused.
        let present: BTreeSet<_> = self.candidates().collect();
        if let Some(answers) = &mut self.answers {
            answers.retain(|_, (target, _)| present.contains(target));
        }
    }

    /// Every place through which something could be probed, the best of each key first.
    fn candidates(&self) -> impl Iterator<Item = Target> {
        let filesystems = self.survey.volumes.iter().filter(|volume| !volume.is_block);
        let mounts = filesystems.flat_map(|volume| &volume.mounts).filter(|mount| !mount.shut_down);
        let mappings = self.survey.rbd.mappings.iter().filter(|mapping| mapping.is_used);
        mounts.map(|mount| Target { key: key_of(mount), path: mount.mount_point.clone() }).chain(
            mappings.filter_map(|mapping| {
                Some(Target { key: key_of_device(mapping), path: mapping.readable_at.clone()? })
            }),
        )
    }

    /// One for each key. Those that answered last time come first.
    pub fn targets(&self) -> Vec<Target> {
        self.conclusions.targets.get_or_init(|| self.choose_targets()).clone()
    }

    fn choose_targets(&self) -> Vec<Target> {
        let mut keys = BTreeSet::new();
        // A probe of a stalled device would only hang, and block its unmount.
        let live = self.candidates().filter(|target| !self.is_stalled(&target.key.lane.0));
        let mut targets: Vec<_> = live.filter(|target| keys.insert(target.key.clone())).collect();
        targets.sort_by_key(|target| self.answer(&target.key) == Some(&Answer::Hung));
        targets
    }

    /// Returns whether a probe has newly failed.
    pub fn hear(&mut self, answers: Vec<(Target, Answer)>) -> bool {
        let is_repeated = |known: &BTreeMap<_, _>| {
            known.len() == answers.len()
                && answers.iter().all(|it| known.get(&it.0.key) == Some(it))
        };
        if self.answers.as_ref().is_some_and(is_repeated) {
            return false;
        }
        self.conclusions = Conclusions::default();
        let any = answers.iter().any(|(target, answer)| {
            matches!(answer, Answer::Failed(_)) && self.answer(&target.key) != Some(answer)
        });
        let by_key =
            answers.into_iter().map(|(target, answer)| (target.key.clone(), (target, answer)));
        self.answers = Some(by_key.collect());
        any
    }

    pub fn outcome(&self) -> Outcome {
        self.conclusions.outcome.get_or_init(|| self.conclude()).clone()
    }

    fn conclude(&self) -> Outcome {
        let mut outcome = Outcome {
            findings: self.loose_ends(),
            checks_off: self.survey.rbd.checks_off.clone(),
            is_unsettled: self.doubts.values().any(|(_, lasted)| !lasted),
            is_probed: self.answers.is_some(),
            ..Default::default()
        };
        let unseen =
            self.survey.unseen.iter().find(|it| self.has_lasted(Doubt::Unseen((*it).clone())));
        outcome.findings.extend(unseen.map(|it| it.finding(&self.survey.kubelet_root)));
        for volume in self.survey.volumes.iter() {
            let (name, faults) = (name_of(volume), self.faults(volume));
            let is_sick = faults.iter().any(|(reason, _)| *reason != Reason::ProbeFailed);
            let is_answered =
                |mount| volume.is_block || self.answer(&key_of(mount)) == Some(&Answer::Fine);
            let is_known = is_sick || (faults.is_empty() && volume.mounts.iter().all(is_answered));
            // A directory alone is a volume that is being set up or torn down.
            if volume.mounts.is_empty() && faults.is_empty() {
                continue;
            }
            let driver = volume.id.as_ref().map(|id| finding::name(&id.driver)).unwrap_or_default();
            outcome.volumes.push(VolumeHealth {
                name: name.clone(),
                driver,
                healthy: is_known.then_some(!is_sick),
            });
            for (reason, predicate) in faults {
                if reason == Reason::ClientBlocklisted {
                    outcome.blocklisted_pods.extend(volume.pods.iter().cloned());
                }
                let finding =
                    Finding::new(Area::Mounts, reason, &name, format!("volume {name} {predicate}"));
                outcome
                    .findings
                    .push(Finding { volume: Some(self.names(volume, reason)), ..finding });
            }
        }
        outcome
    }

    fn answer(&self, key: &Key) -> Option<&Answer> {
        self.answers.as_ref()?.get(key).map(|(_, answer)| answer)
    }

    fn has_lasted(&self, doubt: Doubt) -> bool {
        self.doubts.get(&doubt).is_some_and(|(_, lasted)| *lasted)
    }

    fn is_stalled(&self, device: &str) -> bool {
        self.survey.devices.get(device).is_some_and(|io| {
            self.has_lasted(Doubt::Stall { device: device.to_owned(), completed: io.completed })
        })
    }

    fn has_vanished(&self, volume: &Volume, pod_uid: &str) -> bool {
        self.has_lasted(Doubt::Unmounted {
            pod_uid: pod_uid.to_owned(),
            volume: volume.name.clone(),
        })
    }

    /// The root cause of what is wrong with its mounts, and whatever is wrong beside that.
    fn faults(&self, volume: &Volume) -> Vec<Fault> {
        let cause = volume.mounts.iter().flat_map(|mount| self.mount_faults(volume, mount)).min();
        let vanished = volume
            .unmounted_for
            .iter()
            .any(|pod_uid| self.has_vanished(volume, pod_uid))
            .then(fault::vanished);
        let bad_data = volume.bad_data.as_ref().filter(|(path, _)| self.has_lasted(Doubt::BadData(path.clone()))).map(|(path, why)| {
            let message = format!("may never be unmounted by the kubelet, because {} {why}; restore the file, or unmount it by hand once its pod is gone", path.display());
            (Reason::VolumeDataUnreadable, message)
        });
        [cause, vanished, bad_data].into_iter().flatten().collect()
    }

    fn mount_faults(&self, volume: &Volume, mount: &Mount) -> Vec<Fault> {
        let mut faults = Vec::new();
        for mapping in
            self.survey.rbd.mappings.iter().filter(|mapping| mapping.stack.contains(&mount.device))
        {
            faults.extend(self.mapping_fault(mapping));
        }
        faults.extend(self.is_stalled(&mount.device).then(fault::stalled));
        if !volume.is_block {
            faults.extend(mount.shut_down.then(fault::shut_down));
            faults.extend(
                self.survey
                    .devices
                    .get(&mount.device)
                    .filter(|device| device.ext4_errors > 0)
                    .map(|_| fault::errors()),
            );
            faults.extend(
                (mount.fs_read_only && self.once_writable.contains(&identity(&self.survey, mount)))
                    .then(fault::read_only),
            );
            faults.extend(
                self.answer(&key_of(mount)).and_then(|answer| fault::of_filesystem(mount, answer)),
            );
        }
        faults
    }

    fn mapping_fault(&self, mapping: &rbd::State) -> Option<Fault> {
        let read = self.answer(&key_of_device(mapping));
        // The watch is also away while the kernel renews it, which a read that works shows.
        let watch_lost =
            self.has_lasted(Doubt::LostWatch(mapping.name.clone())) && read != Some(&Answer::Fine);
        watch_lost.then(fault::blocklisted).or_else(|| fault::of_device(read?))
    }

    fn names(&self, volume: &Volume, reason: Reason) -> VolumeNames {
        let affected = volume.pods.iter().filter(|pod_uid| {
            reason != Reason::MountVanished || self.has_vanished(volume, pod_uid)
        });
        VolumeNames {
            persistent_volume: volume.name.as_deref().map(finding::name),
            driver: volume.id.as_ref().map(|id| finding::name(&id.driver)),
            handle: volume.id.as_ref().map(|id| finding::name(&id.handle)),
            claim: None,
            pods: affected
                .take(MAX_PODS)
                .map(|uid| PodName { uid: finding::name(uid), namespace: None, name: None })
                .collect(),
            // Not by the reason: the errors that made a filesystem read-only are named in its place.
            needs_new_mount: (volume.mounts.iter())
                .flat_map(|mount| self.mount_faults(volume, mount))
                .any(|(reason, _)| fault::needs_new_mount(reason)),
        }
    }

    /// Findings that belong to no volume.
    fn loose_ends(&self) -> Vec<Finding> {
        let found = |reason, subject: &str, message: String| {
            Finding::new(Area::Mounts, reason, subject, message)
        };
        let mut findings = Vec::new();
        for rbd::State { name, .. } in &self.survey.rbd.mappings {
            if self.has_lasted(Doubt::UnusedMapping(name.clone())) {
                let message = format!(
                    "{name} is mapped but not mounted, and can keep other nodes from using the image; unless it is being formatted or checked, end any pod that still holds it and run `rbd unmap`"
                );
                findings.push(found(Reason::OrphanedMapping, name, message));
            }
        }
        if self.has_lasted(Doubt::Detached) {
            let message = format!(
                "{} CephFS filesystems are unmounted but still open, and so are still Ceph clients; end the processes that hold them",
                self.survey.detached
            );
            findings.push(found(Reason::DetachedMount, "cephfs", message));
        }
        for (folder, why) in &self.survey.unlisted {
            let folder = folder.to_string_lossy();
            let message = format!(
                "{folder} cannot be listed ({why}), so its volumes are not checked; restore its owner and mode"
            );
            findings.push(found(Reason::VolumeDataUnreadable, &folder, message));
        }
        if self.survey.malformed_lines > 0 {
            let message = format!(
                "{} lines of mountinfo cannot be parsed, so those mounts are not checked; please report them as a bug",
                self.survey.malformed_lines
            );
            findings.push(found(Reason::MountTableUnreadable, "mountinfo", message));
        }
        findings
    }
}

fn doubts(survey: &Survey) -> Vec<Doubt> {
    let busy = survey.devices.iter().filter(|(_, io)| io.in_flight > 0);
    let mut doubts: Vec<_> = busy
        .map(|(device, io)| Doubt::Stall { device: device.clone(), completed: io.completed })
        .collect();
    for volume in survey.volumes.iter() {
        let running = volume.unmounted_for.intersection(&survey.running_pods);
        doubts.extend(running.map(|pod_uid| Doubt::Unmounted {
            pod_uid: pod_uid.clone(),
            volume: volume.name.clone(),
        }));
        doubts.extend(volume.bad_data.as_ref().map(|(path, _)| Doubt::BadData(path.clone())));
    }
    for mapping in &survey.rbd.mappings {
        doubts.extend((!mapping.is_used).then(|| Doubt::UnusedMapping(mapping.name.clone())));
        doubts.extend(mapping.watch_lost.then(|| Doubt::LostWatch(mapping.name.clone())));
    }
    doubts.extend((survey.detached > 0).then_some(Doubt::Detached));
    doubts.extend(survey.unseen.iter().cloned().map(Doubt::Unseen));
    doubts
}

fn name_of(volume: &Volume) -> String {
    let path = volume
        .bad_data
        .as_ref()
        .and_then(|(path, _)| path.parent())
        .map(|path| path.to_string_lossy().into_owned());
    finding::name(
        &volume
            .name
            .clone()
            .or(volume.id.as_ref().map(|id| id.handle.clone()))
            .or(path)
            .unwrap_or_default(),
    )
}

#[cfg(test)]
mod tests {
    use nix::errno::Errno;

    use super::*;
    use crate::host::mountinfo;

    /// A volume that is mounted at these places, always with the same device number.
    fn survey(name: &str, places: &[&str]) -> Survey {
        let line = |place| format!("1 1 0:50 / {place} rw - fuse.ceph-fuse ceph-fuse rw\n");
        let mounts =
            mountinfo::parse(places.iter().map(line).collect::<String>().as_bytes()).mounts;
        let volume = Volume { name: Some(name.to_owned()), mounts, ..Default::default() };
        Survey { volumes: [volume].into(), ..Default::default() }
    }

    fn findings_after_a_failed_probe(probed: Survey, next: Survey) -> usize {
        let (mut diagnosis, now) = (Diagnosis::default(), Instant::now());
        diagnosis.take_in(probed, now);
        let failed = |target| (target, Answer::Failed(Errno::ENOENT));
        diagnosis.hear(diagnosis.targets().into_iter().map(failed).collect());
        diagnosis.take_in(next, now);
        diagnosis.outcome().findings.len()
    }

    #[test]
    fn only_a_refusal_by_ceph_marks_a_volumes_pods_as_blocklisted() {
        for (answer, is_blocklisted, needs_new_mount) in [
            (Answer::Failed(Errno::ESHUTDOWN), true, true),
            (Answer::Failed(Errno::ENOTCONN), false, true),
            (Answer::Failed(Errno::EIO), false, false),
            (Answer::Hung, false, false),
        ] {
            let mut survey = survey("a", &["/first"]);
            let pods = BTreeSet::from_iter((0..=MAX_PODS).map(|it| it.to_string()));
            Arc::get_mut(&mut survey.volumes).unwrap()[0].pods = pods.clone();
            let mut diagnosis = Diagnosis::default();
            diagnosis.take_in(survey, Instant::now());
            diagnosis.hear(vec![(diagnosis.targets().remove(0), answer.clone())]);
            let outcome = diagnosis.outcome();
            let expected = if is_blocklisted { pods } else { BTreeSet::new() };
            assert_eq!(outcome.blocklisted_pods, expected, "{answer:?}");
            let volume = outcome.findings[0].volume.as_ref().unwrap();
            assert_eq!(volume.needs_new_mount, needs_new_mount, "{answer:?}");
        }
    }

    #[test]
    fn the_outcome_follows_a_new_answer_a_new_survey_and_a_doubt_that_has_lasted() {
        let (mut diagnosis, now) = (Diagnosis::default(), Instant::now());
        let detached = || Survey { detached: 1, ..survey("a", &["/first"]) };
        diagnosis.take_in(detached(), now);
        for (answer, findings) in [(Answer::Fine, 0), (Answer::Hung, 1), (Answer::Hung, 1)] {
            diagnosis.hear(vec![(diagnosis.targets().remove(0), answer)]);
            assert_eq!(diagnosis.outcome().findings.len(), findings);
        }
        diagnosis.take_in(detached(), now + CONFIRM_AFTER);
        assert_eq!(diagnosis.outcome().findings.len(), 2);
        diagnosis.take_in(Survey { detached: 1, ..survey("a", &["/second"]) }, now + CONFIRM_AFTER);
        assert_eq!(diagnosis.outcome().findings.len(), 1);
        assert_eq!(diagnosis.targets()[0].path.as_os_str(), "/second");
    }

    #[test]
    fn an_answer_lasts_only_as_long_as_the_mount_that_gave_it() {
        let probed = || survey("a", &["/first", "/second"]);
        assert_eq!(findings_after_a_failed_probe(probed(), survey("a", &["/first"])), 1);
        assert_eq!(findings_after_a_failed_probe(probed(), survey("a", &["/second"])), 0);
        assert_eq!(findings_after_a_failed_probe(probed(), survey("b", &["/third"])), 0);
    }
}
