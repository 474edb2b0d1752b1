//! Commands to Ceph's monitors as plain values, and all that can keep one from working.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::ByteString;
use picket_api::ceph_backend::{MonitorRoute, SecretName};
use picket_api::failover::Fence;
pub use picket_ceph::Fsid;
use picket_ceph::User;
pub use picket_ceph::blocklist::{Blocklist, Entry, Key};

/// From the monitors' names to their answer. Each retry is a new race across all of them.
pub const COMMAND_DEADLINE: Duration = Duration::from_secs(5);
/// How long the entries of a fence last: five years, like those of a `NetworkFence`.
pub const FENCE_LASTS: Duration = Duration::from_secs(157_784_760);
/// The entry of a drill that is never finished goes by itself.
pub const DRILL_LASTS: Duration = Duration::from_secs(600);

/// Adds or removes entries, and then reads the blocklist back.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// The name of the fence, or of the drill.
    pub subject: String,
    pub route: MonitorRoute,
    pub keys: Vec<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Add(Duration),
    Remove,
}

/// The two keys under which Ceph can block one address, and no other.
pub fn both_keys(cidr: IpNet) -> [Key; 2] {
    [Key::Range(cidr), Key::Address(cidr.addr())]
}

/// The keys that the fence puts in the blocklist, itself or through its `NetworkFence`.
pub fn keys_of(fence: &Fence) -> impl Iterator<Item = Key> + Clone {
    let each = if fence.monitors.as_ref().is_some_and(|at| at.second_key) { 2 } else { 1 };
    fence.cidrs.iter().flat_map(move |cidr| both_keys(*cidr).into_iter().take(each))
}

/// Each variant's name is a reason in a status.
#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum MonitorError {
    #[error("there is no Secret {0}; create it, or correct spec.monitorSecret of the CephBackend")]
    SecretNotFound(SecretName),
    #[error(
        "the fencer may not read Secret {0}; bind a Role that can get it to the ServiceAccount picket-fencer, as the examples do"
    )]
    SecretForbidden(SecretName),
    #[error("Secret {0} could not be read: {1}; check the API server")]
    SecretUnreadable(SecretName, String),
    #[error("Secret {0} is of no use: {1}")]
    KeyMalformed(SecretName, String),
    #[error("with Secret {0}, {1}")]
    KeyRefused(SecretName, picket_ceph::Error),
    #[error("with Secret {0} the blocklist cannot be read: {1}")]
    CannotList(SecretName, picket_ceph::Error),
    #[error("with Secret {0} no node can be fenced: {1}")]
    CannotAdd(SecretName, picket_ceph::Error),
    #[error("with Secret {0} no fence can be lifted: {1}")]
    CannotRemove(SecretName, picket_ceph::Error),
    #[error(
        "with Secret {0} no daemon can be marked: {1}. The Rook example has all the caps that it takes"
    )]
    CannotMark(SecretName, picket_ceph::Error),
    #[error(
        "the fencer reaches no monitor ({0}); see that they run, and that no NetworkPolicy or firewall keeps the fencer's pods from their port 3300"
    )]
    NoMonitorReachable(String),
    #[error("{}", picket_ceph::Error::NoQuorum)]
    NoQuorum,
    #[error("{}", picket_ceph::Error::NoRanges)]
    CephTooOld,
    #[error("{}", picket_ceph::Error::OnlyV1)]
    OnlyV1,
    #[error(
        "the monitors are of the Ceph cluster {found}, not of {expected}, so they confirm nothing; correct the monitors or, if Ceph was installed anew, delete the CephBackend and apply it again"
    )]
    OtherCluster { found: Fsid, expected: Fsid },
    #[error("{0}")]
    CommandFailed(String),
}

impl MonitorError {
    /// `change` is `None` for a read.
    pub fn of(error: picket_ceph::Error, secret: &SecretName, change: Option<Change>) -> Self {
        use picket_ceph::Error as Ceph;
        let secret = secret.clone();
        match error {
            Ceph::Forbidden(_) => match change {
                None => Self::CannotList(secret, error),
                Some(Change::Add(_)) => Self::CannotAdd(secret, error),
                Some(Change::Remove) => Self::CannotRemove(secret, error),
            },
            Ceph::KeyRefused | Ceph::NoCephx | Ceph::Impostor => Self::KeyRefused(secret, error),
            Ceph::NoRanges => Self::CephTooOld,
            Ceph::NoQuorum => Self::NoQuorum,
            Ceph::OnlyV1 => Self::OnlyV1,
            Ceph::OtherCluster { found, expected } => Self::OtherCluster { found, expected },
            Ceph::Unreachable(why) => Self::NoMonitorReachable(why),
            Ceph::Failed { .. } | Ceph::OtherAddress | Ceph::Malformed(_) => {
                Self::CommandFailed(error.to_string())
            }
        }
    }

    /// For the commands that list and mark daemons.
    pub fn of_marking(error: picket_ceph::Error, secret: &SecretName) -> Self {
        match error {
            picket_ceph::Error::Forbidden(_) => Self::CannotMark(secret.clone(), error),
            other => Self::of(other, secret, None),
        }
    }

    /// Whether the loss of a node can bring it about, and it then ends by itself.
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::SecretUnreadable(..)
                | Self::NoMonitorReachable(_)
                | Self::NoQuorum
                | Self::CommandFailed(_)
        )
    }
}

/// The Ceph user in a Secret of Rook's or of ceph-csi's.
pub fn user_in(
    secret: &SecretName,
    data: &BTreeMap<String, ByteString>,
) -> Result<User, MonitorError> {
    let malformed = |why: String| MonitorError::KeyMalformed(secret.clone(), why);
    let text = |field| data.get(field).map(|value| String::from_utf8_lossy(&value.0));
    let pairs = [("userID", "userKey"), ("adminID", "adminKey")];
    let (id, key) =
        pairs.into_iter().find_map(|(id, key)| text(id).zip(text(key))).ok_or_else(|| {
            malformed(
                "it has neither userID and userKey nor adminID and adminKey; add one pair".into(),
            )
        })?;
    User::new(&id, &key).map_err(|why| malformed(why.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "AQAAAAAAAAAAABAAAAECAwQFBgcICQoLDA0ODw==";

    fn user(fields: &[(&str, &str)]) -> Result<User, MonitorError> {
        let data =
            fields.iter().map(|(name, value)| (name.to_string(), ByteString((*value).into())));
        user_in(&SecretName { name: "key".into(), namespace: "ceph".into() }, &data.collect())
    }

    #[test]
    fn a_secret_gives_the_same_user_however_it_was_written() {
        let clean = user(&[("userID", "picket"), ("userKey", KEY)]).unwrap();
        for (id, key) in [("userID", "userKey"), ("adminID", "adminKey")] {
            for (before, after) in [("", ""), ("", "\n"), ("\u{feff}", "\r\n"), (" ", " ")] {
                for name in ["picket", "client.picket"] {
                    let [name, text] = [name, KEY].map(|it| format!("{before}{it}{after}"));
                    assert_eq!(user(&[(id, &name), (key, &text)]).unwrap(), clean);
                }
            }
        }
    }

    #[test]
    fn what_the_monitors_say_has_a_reason_and_a_remedy() {
        use picket_ceph::Error as Ceph;
        let forbidden = || Ceph::Forbidden("osd blocklist");
        for (error, change, reason) in [
            (forbidden(), None, "CannotList"),
            (forbidden(), Some(Change::Add(FENCE_LASTS)), "CannotAdd"),
            (forbidden(), Some(Change::Remove), "CannotRemove"),
            (Ceph::KeyRefused, None, "KeyRefused"),
            (Ceph::NoRanges, None, "CephTooOld"),
            (Ceph::OnlyV1, None, "OnlyV1"),
            (Ceph::NoQuorum, None, "NoQuorum"),
            (Ceph::Unreachable("refused".into()), None, "NoMonitorReachable"),
        ] {
            let error = MonitorError::of(error, &SecretName::default(), change);
            assert_eq!(<&str>::from(&error), reason);
            assert!(error.to_string().contains("; "), "{error}");
        }
    }

    #[test]
    fn a_secret_of_no_use_is_named_and_its_key_is_not() {
        let keyring = format!("[client.picket]\nkey = {KEY}\n");
        for (fields, expected) in [
            (&[("picket", KEY)][..], "neither userID and userKey nor"),
            (&[("userID", "picket"), ("adminKey", KEY)], "neither userID and userKey nor"),
            (&[("userID", "picket"), ("userKey", &KEY[..20])], "begins with AQ or Ag"),
            (&[("userID", "picket"), ("userKey", &keyring)], "a whole keyring"),
            (&[("userID", "\n"), ("userKey", KEY)], "name is empty"),
        ] {
            let message = user(fields).unwrap_err().to_string();
            assert!(message.contains("Secret ceph/key") && message.contains(expected), "{message}");
            assert!(!message.contains(&KEY[..20]), "{message}");
        }
    }
}
