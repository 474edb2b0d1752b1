//! Judges a ledger against the writes that were acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::{Ack, Moment, SLOT_BYTES, author};

/// One owner's write to one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub slot: usize,
    pub owner: Moment,
}

/// What an audit found.
#[derive(Debug, PartialEq)]
pub struct Audit {
    pub acknowledged: usize,
    pub owners: usize,
    /// Acknowledged writes that the ledger does not hold.
    pub lost: BTreeSet<Entry>,
    /// Writes of an old owner that came after a newer owner's.
    pub stale: BTreeSet<Entry>,
}

impl Audit {
    pub fn is_clean(&self) -> bool {
        self.lost.is_empty() && self.stale.is_empty()
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.is_clean() { "clean" } else { "CORRUPT" };
        let (writes, owners) = (self.acknowledged, self.owners);
        let plural = if owners == 1 { "" } else { "s" };
        write!(
            f,
            "{verdict}: {writes} acknowledged writes by {owners} owner{plural}, {} lost, {} stale",
            self.lost.len(),
            self.stale.len()
        )
    }
}

/// Judges a ledger that was read after `acks` were. With no acknowledgement there is no verdict.
pub fn audit(ledger: &[u8], acks: &[Ack]) -> Option<Audit> {
    let mut first_acks = BTreeMap::<Moment, &Ack>::new();
    for ack in acks {
        let first = first_acks.entry(ack.owner).or_insert(ack);
        if ack.slot < first.slot {
            *first = ack;
        }
    }
    let authors: BTreeMap<usize, Moment> = (ledger.chunks(SLOT_BYTES).enumerate())
        .filter_map(|(slot, content)| Some((slot, author(content, slot)?)))
        .collect();
    let successors = |owner| first_acks.values().filter(move |ack| ack.owner > owner);
    let entry = |ack: &Ack| Entry { slot: ack.slot, owner: ack.owner };

    let lost = acks.iter().filter(|ack| authors.get(&ack.slot) != Some(&ack.owner));
    // The ledger shows stale writes that were never acknowledged.
    let stale_in_ledger = authors
        .iter()
        .filter(|&(&slot, &owner)| successors(owner).any(|first| first.slot <= slot))
        .map(|(&slot, &owner)| Entry { slot, owner });
    // The acknowledgements show those that were overwritten since.
    let stale_in_acks =
        acks.iter().filter(|ack| successors(ack.owner).any(|first| first.acknowledged < ack.begun));

    (!acks.is_empty()).then(|| Audit {
        acknowledged: acks.len(),
        owners: first_acks.len(),
        lost: lost.map(entry).collect(),
        stale: stale_in_ledger.chain(stale_in_acks.map(entry)).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BLANK, record};

    const OLD: Moment = Moment(1);
    const NEW: Moment = Moment(2);

    fn ledger(owners: &[Moment]) -> Vec<u8> {
        (owners.iter().enumerate())
            .flat_map(|(slot, &owner)| record(owner, slot).into_bytes())
            .chain([BLANK; 4 * SLOT_BYTES])
            .collect()
    }

    /// Acknowledgements of writes that were made one after the other.
    fn acks(writes: &[(Moment, usize)]) -> Vec<Ack> {
        (writes.iter().zip(1..))
            .map(|(&(owner, slot), turn)| Ack {
                owner,
                pod_uid: String::new(),
                node: String::new(),
                slot,
                begun: Moment(turn * 10),
                acknowledged: Moment(turn * 10 + 1),
            })
            .collect()
    }

    fn only(owner: Moment, slot: usize) -> BTreeSet<Entry> {
        BTreeSet::from([Entry { slot, owner }])
    }

    #[test]
    fn a_handover_is_clean() {
        let found = audit(&ledger(&[OLD, NEW]), &acks(&[(OLD, 0), (NEW, 1)])).unwrap();
        assert_eq!(found.to_string(), "clean: 2 acknowledged writes by 2 owners, 0 lost, 0 stale");
    }

    #[test]
    fn a_write_that_landed_unacknowledged_before_the_handover_is_clean() {
        let found = audit(&ledger(&[OLD, OLD, NEW]), &acks(&[(OLD, 0), (NEW, 2)]));
        assert!(found.unwrap().is_clean());
    }

    #[test]
    fn a_late_acknowledgement_of_an_early_write_is_clean() {
        let mut acks = acks(&[(OLD, 0), (NEW, 1)]);
        acks[0].acknowledged = Moment(99);
        assert!(audit(&ledger(&[OLD, NEW]), &acks).unwrap().is_clean());
    }

    #[test]
    fn a_missing_write_is_lost() {
        let acks = acks(&[(OLD, 0), (OLD, 1)]);
        let whole = ledger(&[OLD, OLD]);
        let misplaced = record(OLD, 0).repeat(2).into_bytes();
        for ledger in [&ledger(&[OLD]), &whole[..SLOT_BYTES + 9], &misplaced] {
            let found = audit(ledger, &acks).unwrap();
            assert_eq!(found.lost, only(OLD, 1));
            assert!(!found.is_clean());
        }
    }

    #[test]
    fn an_unacknowledged_write_after_the_handover_is_stale() {
        let found = audit(&ledger(&[OLD, NEW, OLD]), &acks(&[(OLD, 0), (NEW, 1)])).unwrap();
        assert_eq!(found.stale, only(OLD, 2));
        assert!(found.lost.is_empty() && !found.is_clean());
    }

    #[test]
    fn a_write_over_the_new_owner_is_stale_and_loses_one() {
        let found = audit(&ledger(&[OLD, OLD]), &acks(&[(OLD, 0), (NEW, 1)])).unwrap();
        assert_eq!((found.stale, found.lost), (only(OLD, 1), only(NEW, 1)));
    }

    #[test]
    fn a_stale_write_counts_even_when_it_was_overwritten() {
        let acks = acks(&[(OLD, 0), (NEW, 1), (OLD, 2), (NEW, 2)]);
        let found = audit(&ledger(&[OLD, NEW, NEW]), &acks).unwrap();
        assert_eq!(found.stale, only(OLD, 2));
    }

    #[test]
    fn nothing_acknowledged_gives_no_verdict() {
        assert_eq!(audit(&ledger(&[OLD]), &[]), None);
    }
}
