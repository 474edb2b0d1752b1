//! Every duration that the planner decides by, with its reason. Those that users set are in the
//! policy. No promise about data rests on any of them.

use std::time::Duration;

use picket_api::node_health::{HEARTBEAT, PROBE_WINDOW};

use crate::monitors::COMMAND_DEADLINE;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

// The kubelet's Lease.

/// The time between a kubelet's renewals, from which every wait for one follows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Renewal(u64);

impl Renewal {
    pub const DEFAULT: Self = Self(10_000);

    /// The guard `lease-period`. A kubelet renews four times in its Lease's duration. More than an
    /// hour is taken for a mistake.
    pub fn of(duration_seconds: Option<i32>) -> Self {
        let seconds = duration_seconds.and_then(|it| u64::try_from(it).ok()).filter(|it| *it > 0);
        seconds.map_or(Self::DEFAULT, |seconds| Self(seconds.min(3600) * 250))
    }

    pub const fn period(self) -> Duration {
        Duration::from_millis(self.0)
    }

    /// The period and that many tenths more. A short period gets the default one's margin.
    const fn with_margin(self, tenths: u64) -> Duration {
        let base = if self.0 > Self::DEFAULT.0 { self.0 } else { Self::DEFAULT.0 };
        Duration::from_millis(self.0 + base * tenths / 10)
    }

    /// Kubelets add up to 4% of jitter, and the write takes a moment.
    pub const fn overdue(self) -> Duration {
        self.with_margin(1)
    }

    /// Until every live kubelet has had its turn to renew, a missing quorum is only unproven.
    pub const fn quorum_due(self) -> Duration {
        self.with_margin(2)
    }

    /// A kubelet that is alive has renewed within this time.
    pub const fn window(self) -> Duration {
        self.with_margin(10)
    }
}

// Reads past the caches.

/// The age of a pod list that is good enough to act on.
pub const PODS_TO_ACT: Duration = secs(2);
/// The age of one that is good enough to wait on. A node may be away for months.
pub const PODS_TO_WAIT: Duration = secs(10);
/// The age of one that is good enough to name a sick volume's pods.
pub const PODS_TO_NAME: Duration = secs(30);
/// How old the read may be that confirms a deleted Node, or a taint that someone has set.
pub const NODE_READ_LIFETIME: Duration = secs(20);

// Verdicts.

/// A suspect's time to answer a roll call. It is the last second of the silence, so it costs nothing.
pub const TIME_TO_ANSWER: Duration = PROBE_WINDOW;
/// A suspect that is alive answers within this time, before a sample's writes can be in its way.
pub const HEAD_START: Duration = Duration::from_millis(250);
/// With no witness to agree, a slow answer is the only thing that could save the node.
pub const TIME_TO_ANSWER_UNWITNESSED: Duration = secs(5);
/// A handshake that is under way has to time out, and then the one that answers the roll call.
pub const TIME_FOR_HANDSHAKES: Duration = secs(7);
/// How long the answers to a roll call count as fresh, once the time to give them is over.
pub const VERDICT_LIFETIME: Duration = secs(5);

// Addresses.

/// Two missed heartbeats, and a minute for a restart of the agent.
pub const REPORT_LIFETIME: Duration = secs(2 * HEARTBEAT.as_secs() + 60);
/// A live agent has reported on a new backend well within this time.
pub const FIRST_REPORT_DUE: Duration = secs(10);
/// Many nodes with no report are likely an install under way, so their pods are listed only once
/// their number has held for this long.
pub const UNREPORTED_SETTLE: Duration = secs(5);
/// The time that a fenced node has to say that it still has an address which another reports.
pub const TIME_TO_OBJECT: Duration = secs(5);

// Requests to csi-addons.

/// csi-addons gives a request three minutes, after which it can hardly reach Ceph.
pub const REQUEST_LINGERS: Duration = secs(210);
/// When a standing fence is first sent again: an unfence from the node's last failover has landed.
pub const FIRST_REASSERTION: Duration = secs(240);
pub const REASSERT_EVERY: Duration = secs(3600);
/// Time to start a new sidecar. If that does not work, a request can do no more harm than waiting.
pub const LONGEST_CLEARING: Duration = secs(30);
/// A restart of csi-addons carries out an `Unfenced` object again, and leaves no sign of that. So
/// while one names a fenced address, the fence is sent this often.
pub const REASSERT_DOUBTED: Duration = secs(10);
/// The controller reads the sidecar's Lease from a cache.
pub const CONTROLLER_LAG: Duration = Duration::from_millis(500);
/// How often the fence path is read while a fence waits for it, and how often after that.
pub const READ_PATH_OFTEN: Duration = Duration::from_millis(500);
pub const READ_PATH_SELDOM: Duration = secs(5);
/// csi-addons answers in about a second, and takes 15 s to elect a controller.
pub const CSI_ADDONS_OVERDUE: Duration = secs(30);
/// How long scheduling is blocked. It outlasts a Job's first backoff, and an election of the
/// controller manager.
pub const SCHEDULING_BLOCKED_FOR: Duration = secs(30);

// Commands to the monitors.

/// How often the blocklist is read while a fence stands, or an entry may land late.
pub const READ_BLOCKLIST_OFTEN: Duration = secs(1);
/// The same while it cannot be read, so that a repair shows soon.
pub const READ_BLOCKLIST_FAILING: Duration = secs(3);
/// The same at other times. Each read is a line in the monitors' audit log.
pub const READ_BLOCKLIST_SELDOM: Duration = secs(10);
/// The age of a blocklist that is good enough to remove a pod on.
pub const BLOCKLIST_TO_ACT: Duration = secs(2);
/// The age of one that is good enough to wait on. By then the next read has ended, well or not.
pub const BLOCKLIST_TO_WAIT: Duration = secs(12);
/// By then the executor has given a command up: it reads the Failover and the Secret, and then sends it.
pub const COMMAND_LINGERS: Duration = secs(15);
/// The monitors elect a leader in 15 to 26 s.
pub const MONITORS_OVERDUE: Duration = secs(30);
/// For this long after an unfence, an entry like the fence's is taken to be a request of ours that
/// has landed late. A later one may be an administrator's.
pub const LATE_ENTRIES_FOR: Duration = secs(15 * 60);
/// The fencer and a `NetworkFence` add an entry for five years, and ceph-csi by itself one for three.
pub const OUR_ENTRIES_OUTLAST: Duration = secs(4 * 365 * 24 * 3600);
/// How far the monitors' clock is taken to be from Kubernetes'.
pub const CLOCK_SKEW: Duration = secs(5);
/// An entry of ours that has landed late is gone again within this time, and is no one else's.
pub const BLOCKLISTED_FOR: Duration = secs(3);
/// How often a drill at the monitors is tried again.
pub const RETRY_DRILL: Duration = secs(10);
/// How often a backend with a key looks whether csi-addons has more than its CRDs.
pub const LOOK_FOR_SIDECAR: Duration = secs(30);

// Ceph's own daemons.

/// The age of a list of them, with their answers to a probe, that is good enough to mark one on.
pub const DAEMONS_TO_ACT: Duration = secs(2);
/// By then Ceph has found lost daemons by itself, so marking them is given up.
pub const MARKING_LASTS: Duration = secs(60);
/// How often the monitors and OSDs that wait for a node are listed, while Ceph holds a failover up.
pub const READ_PINNED_PODS: Duration = secs(10);
/// How long the taint is lifted for them at most. The scheduler's longest backoff is 10 s.
pub const TAINT_LIFTED_FOR: Duration = secs(20);
/// If they are still on no node after that, it is lifted again so often.
pub const LIFT_TAINT_EVERY: Duration = secs(300);

// Rejoining.

/// Time for a search of the node and a round of handshakes, with room for a retry of each.
pub const ANSWER_LIFETIME: Duration = secs(20);
/// Failovers of one node that begin within this time are one spell of flapping.
pub const FLAPPING: Duration = secs(3600);
/// Before a cleanup is ordered, the kubelet has its turn, and often needs no help.
pub const KUBELETS_TURN: Duration = secs(10);
/// Twice the default grace period. A pod that takes longer must not keep the node tainted.
pub const LONGEST_RESTART: Duration = secs(60);
/// How long evicted pods may take to end before their node is rebooted.
pub const LONGEST_DRAIN: Duration = secs(120);

// Healing.

/// Agents look every 5 s, so by then any other node that the same cause has hit has said so.
pub const SICK_FOR: Duration = secs(6);
/// The node is tainted for so long at most: the default grace period twice, and time to unmount.
pub const HEALING_LASTS: Duration = secs(90);
/// From the start of one try to that of the next. It doubles after each try that evicted a pod.
pub const HEAL_AGAIN: Duration = secs(150);
/// A volume that has been well for this long has all its tries again.
pub const HEALING_REMEMBERED: Duration = secs(3600);

// Replacements of moved pods.

/// Most are Ready by then, and until then what they wait for is not worth a write.
pub const REPLACEMENT_DUE: Duration = secs(5);
/// How often their namespace's pods are listed: at first, and after `REPLACEMENT_LATE`.
pub const READ_REPLACEMENTS_OFTEN: Duration = secs(1);
pub const READ_REPLACEMENTS_SELDOM: Duration = secs(15);
pub const REPLACEMENT_LATE: Duration = secs(60);
/// A kubelet's first try at a pod has failed by then, if it does. With tuned kubelets, most pods run.
pub const RETRY_START_AFTER: Duration = secs(2);
/// A workload that has made no new pod for so long has been scaled down, rolled out or deleted.
pub const NO_REPLACEMENT_FOR: Duration = secs(1800);
/// Kubernetes' default toleration of an unreachable node. A pod with a longer one was meant to wait.
pub const DEFAULT_TOLERATION: Duration = secs(300);

// Attachments.

/// An attacher that works has detached a volume by then, so the quarantine waits no longer for it.
pub const DETACH_DUE: Duration = secs(5);
/// How often attachments are listed until then, and how often after that.
pub const READ_ATTACHMENTS_OFTEN: Duration = Duration::from_millis(250);
pub const READ_ATTACHMENTS_SELDOM: Duration = secs(5);

// Ways out.

/// What should take moments is trouble after this long.
pub const WAIT_OVERDUE: Duration = secs(30);
/// An override that comes before the pods have moved gives them this long to do so.
pub const OVERRIDE_GRACE: Duration = secs(10);
/// How often the removal of a pod is tried again after the API server has refused it.
pub const RETRY_REFUSED: Duration = secs(10);

// Records.

/// A write may still be stored this long after it was planned. The reads before it take up to 5 s,
/// and an API server that is overloaded or frozen holds a request for up to a minute.
pub const WRITE_LINGERS: Duration = secs(65);
/// A status that began this long before its object was created is from a backup. It allows for the
/// fencer's clock to be behind the API server's.
pub const OLDER_THAN_OBJECT: Duration = secs(60);
/// Fences and failovers come through separate watches, and either can be a little ahead.
pub const ORPHANED_FOR: Duration = secs(3);
/// A deleted failover's fences are adopted well within this time, and keep its slot.
pub const SLOT_WITHOUT_FAILOVER: Duration = secs(10);
/// A node that is away for this long is no part of a stampede, and must not block the next failover.
pub const SLOT_KEPT_FOR: Duration = secs(24 * 3600);
/// A kubelet that registers again within this time finds its node's old addresses still on record.
pub const ORDERS_WITHOUT_NODE: Duration = secs(60);

// Upkeep.

/// Kubernetes drops an event after an hour, so one that still holds is repeated after this.
pub const EVENT_LIFETIME: Duration = secs(45 * 60);
/// How often a status that has not changed is confirmed, so that its age shows a fencer that is gone.
pub const CONFIRM_EVERY: Duration = secs(60);
/// How often a node's pods are listed to see whether they would come back, unless it has news.
pub const REVIEW_EVERY: Duration = secs(30);
/// However fast the API server answers, the lists of two nodes' pods are this far apart.
pub const REVIEWS_APART: Duration = Duration::from_millis(50);
/// In a large cluster, each node adds this to the time between its reviews, and between its confirmations.
pub const TURN_OF_NODE: Duration = secs(1);
/// After that long, a list that has not come makes way for the next node's.
pub const REVIEW_GIVEN_UP: Duration = secs(10);
/// How often a ConfigMap that a backend names is read. The fencer has no watch on it.
pub const REREAD_CONFIG: Duration = secs(5);
/// How often the OSDs are listed, and how often while the key may not. Each try is in the audit log.
pub const LIST_OSDS: Duration = secs(20);
pub const LIST_OSDS_FORBIDDEN: Duration = secs(600);
/// An agent that is being replaced is back within this time.
pub const AGENT_RESTART: Duration = secs(15);
/// Longer than a round of handshakes, so that when Ceph itself fails, the other nodes have said so.
pub const CUT_OFF_FOR: Duration = secs(10);
/// How often ceph-csi's flags are read. It has two pods on each node, so a large cluster waits more.
pub const REREAD_FLAGS: Duration = secs(10);
pub const REREAD_FLAGS_PER_POD: Duration = Duration::from_millis(200);

// The rehearsal of `what-if`.

/// By then Kubernetes has begun to evict the node's pods, fenced or not.
pub const REHEARSAL_HORIZON: Duration = secs(6 * 60);
pub const REHEARSAL_TICK: Duration = secs(1);
/// The default `node-monitor-grace-period`.
pub const UNKNOWN_AFTER: Duration = secs(50);
/// Longer than the waits that end by themselves, such as `Minority` and `Stragglers`.
pub const HELD_AFTER: Duration = secs(15);

/// Each pair is a duration and one that has to be longer.
macro_rules! assert_shorter {
    ($($short:expr => $long:expr,)*) => {
        $(const _: () = assert!($short.as_millis() < $long.as_millis());)*
    };
}

assert_shorter! {
    Renewal::DEFAULT.period() => Renewal::DEFAULT.overdue(),
    Renewal::DEFAULT.overdue() => Renewal::DEFAULT.quorum_due(),
    Renewal::DEFAULT.quorum_due() => Renewal::DEFAULT.window(),
    Renewal::DEFAULT.quorum_due() => HELD_AFTER,
    ANSWER_LIFETIME => WAIT_OVERDUE,
    PODS_TO_ACT => PODS_TO_WAIT,
    TIME_TO_OBJECT => ANSWER_LIFETIME,
    TIME_FOR_HANDSHAKES => CUT_OFF_FOR,
    REQUEST_LINGERS => FIRST_REASSERTION,
    READ_BLOCKLIST_OFTEN => BLOCKLIST_TO_ACT,
    READ_BLOCKLIST_SELDOM => BLOCKLIST_TO_WAIT,
    COMMAND_DEADLINE => COMMAND_LINGERS,
    COMMAND_LINGERS => WAIT_OVERDUE,
    MONITORS_OVERDUE => MARKING_LASTS,
    TAINT_LIFTED_FOR => LIFT_TAINT_EVERY,
    REQUEST_LINGERS => LATE_ENTRIES_FOR,
    REPLACEMENT_DUE => REPLACEMENT_LATE,
    READ_REPLACEMENTS_SELDOM => REPLACEMENT_LATE,
    HEALING_LASTS => HEAL_AGAIN,
    HEAL_AGAIN => HEALING_REMEMBERED,
    ORPHANED_FOR => SLOT_WITHOUT_FAILOVER,
}
