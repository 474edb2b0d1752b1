//! Leader election as client-go does it.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::sleep;

use crate::cluster::{ThisPod, call};

/// A candidate waits up to this many retry periods more than one.
const JITTER: f64 = 1.2;

fn random() -> u64 {
    RandomState::new().hash_one(())
}

pub struct Timing {
    lease: Duration,
    renew: Duration,
    retry: Duration,
}

impl Timing {
    /// What Rook sets for the sidecars of its provisioners.
    pub const ROOK: Self = Self::seconds(137, 107, 26);
    /// The defaults of the csi-addons controller.
    pub const CONTROLLER: Self = Self::seconds(15, 10, 5);

    const fn seconds(lease: u64, renew: u64, retry: u64) -> Self {
        Self {
            lease: Duration::from_secs(lease),
            renew: Duration::from_secs(renew),
            retry: Duration::from_secs(retry),
        }
    }
}

pub struct Candidate {
    leases: Api<Lease>,
    name: String,
    identity: String,
    timing: Timing,
    /// The Lease as it was last read, and since when it has looked so.
    seen: (LeaseSpec, Instant),
}

impl Candidate {
    pub fn new(client: &Client, pod: &ThisPod, lease: &str, timing: Timing) -> Self {
        Self {
            leases: Api::namespaced(client.clone(), &pod.namespace),
            name: lease.to_owned(),
            identity: pod.name.clone(),
            timing,
            seen: (LeaseSpec::default(), Instant::now()),
        }
    }

    pub fn known_as(self, identity: &str) -> Self {
        Self { identity: identity.to_owned(), ..self }
    }

    /// As controller-runtime does, so that a restarted container waits for its own old Lease.
    pub fn with_process_id(mut self) -> Self {
        self.identity += &format!("_{:016x}", random());
        self
    }

    /// Waits for the Lease, then does `work` until that ends or the Lease is lost.
    pub async fn lead(mut self, work: impl Future<Output = Result<()>>) -> Result<()> {
        while !self.claim().await {
            let share = random() as f64 / u64::MAX as f64;
            sleep(self.timing.retry.mul_f64(1.0 + JITTER * share)).await;
        }
        eprintln!("leading {}", self.name);
        tokio::select! {
            result = work => result,
            result = self.keep() => result,
        }
    }

    async fn keep(&mut self) -> Result<()> {
        let mut renewed = Instant::now();
        loop {
            sleep(self.timing.retry).await;
            if self.claim().await {
                renewed = Instant::now();
            }
            ensure!(renewed.elapsed() < self.timing.renew, "lost {}", self.name);
        }
    }

    async fn claim(&mut self) -> bool {
        self.try_claim().await.unwrap_or_else(|error| {
            eprintln!("Lease {}: {error:#}", self.name);
            false
        })
    }

    async fn try_claim(&mut self) -> Result<bool> {
        let existing = call(self.leases.get_opt(&self.name)).await?;
        let mut lease = existing.clone().unwrap_or_default();
        let spec = lease.spec.get_or_insert_default();
        if *spec != self.seen.0 {
            self.seen = (spec.clone(), Instant::now());
        }

        let now = MicroTime(Timestamp::now());
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder != self.identity {
            let term = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).try_into()?);
            if !holder.is_empty() && self.seen.1.elapsed() < term {
                return Ok(false);
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count + 1));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.timing.lease.as_secs().try_into()?);

        lease.metadata.name = Some(self.name.clone());
        let params = PostParams::default();
        match existing {
            Some(_) => call(self.leases.replace(&self.name, &params, &lease)).await?,
            None => call(self.leases.create(&params, &lease)).await?,
        };
        Ok(true)
    }
}
