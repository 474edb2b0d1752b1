//! Which addresses one Ceph cluster may know this node's clients by.
//!
//! A client keeps the address that it was first seen at. So an address that the monitors no
//! longer name is kept until every client that existed at the time is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Instant;

#[derive(Default)]
pub struct AddressBook {
    /// Each monitor's last answer, which stands while the monitor is unreachable.
    answers: BTreeMap<String, BTreeSet<IpAddr>>,
    former: BTreeMap<IpAddr, Users>,
}

/// The clients that may still use a former address.
enum Users {
    /// To be taken from the first census that begins after this instant.
    Uncounted(Option<Instant>),
    Counted(BTreeSet<String>),
}

impl AddressBook {
    /// Takes over addresses that an earlier agent reported during this boot.
    pub fn inherit(&mut self, addresses: &[IpAddr]) {
        for address in addresses {
            self.former.entry(*address).or_insert(Users::Uncounted(None));
        }
    }

    pub fn answer(&mut self, monitor: &str, seen_as: BTreeSet<IpAddr>, at: Instant) {
        let before = self.answers.insert(monitor.to_owned(), seen_as.clone()).unwrap_or_default();
        for address in before.difference(&seen_as) {
            self.former.insert(*address, Users::Uncounted(Some(at)));
        }
    }

    pub fn keep_monitors(&mut self, monitors: &[String]) {
        for (_, addresses) in self.answers.extract_if(.., |name, _| !monitors.contains(name)) {
            self.former
                .extend(addresses.into_iter().map(|address| (address, Users::Uncounted(None))));
        }
    }

    /// `traces` names every client on the node, from a search that started at `began`.
    pub fn census(&mut self, traces: &BTreeSet<String>, began: Instant) {
        // Until a monitor says otherwise, a former address is also the best guess for new clients.
        if self.answers.is_empty() {
            return;
        }
        self.former.retain(|_, users| {
            let remaining = match users {
                Users::Uncounted(since) if *since > Some(began) => return true,
                Users::Uncounted(_) => traces.clone(),
                Users::Counted(users) => &*users & traces,
            };
            let in_use = !remaining.is_empty();
            *users = Users::Counted(remaining);
            in_use
        });
    }

    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        self.answers.values().flatten().chain(self.former.keys()).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    fn ips(last_bytes: &[u8]) -> BTreeSet<IpAddr> {
        last_bytes.iter().map(|byte| IpAddr::from([10, 0, 0, *byte])).collect()
    }

    fn traces(names: &[&str]) -> BTreeSet<String> {
        names.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn an_old_address_lasts_as_long_as_a_client_from_its_time() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut book = AddressBook::default();
        book.answer("a", ips(&[1]), at(0));
        book.answer("a", ips(&[2]), at(10));
        book.census(&traces(&[]), at(9));
        assert_eq!(
            book.addresses(),
            ips(&[1, 2]),
            "a census from before the change decides nothing"
        );
        book.census(&traces(&["old"]), at(11));
        book.census(&traces(&["old", "new"]), at(12));
        assert_eq!(book.addresses(), ips(&[1, 2]));
        book.census(&traces(&["new"]), at(13));
        assert_eq!(book.addresses(), ips(&[2]));
    }

    #[test]
    fn each_monitor_may_see_another_address() {
        let mut book = AddressBook::default();
        book.answer("a", ips(&[1]), Instant::now());
        book.answer("b", ips(&[2]), Instant::now());
        book.keep_monitors(&["a".to_owned()]);
        book.census(&traces(&["client"]), Instant::now());
        assert_eq!(book.addresses(), ips(&[1, 2]));
        book.census(&traces(&[]), Instant::now());
        assert_eq!(book.addresses(), ips(&[1]));
    }

    #[test]
    fn an_inherited_address_stays_until_a_monitor_has_answered() {
        let mut book = AddressBook::default();
        book.inherit(&[[10, 0, 0, 1].into()]);
        book.census(&traces(&[]), Instant::now());
        assert_eq!(book.addresses(), ips(&[1]));
        book.answer("a", ips(&[2]), Instant::now());
        book.census(&traces(&[]), Instant::now());
        assert_eq!(book.addresses(), ips(&[2]));
    }
}
