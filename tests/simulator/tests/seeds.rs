//! The quick fixed set of seeds. `make simulate` runs many more.

use picket_simulator::{EVERY_OPTION_FROM, PLOTTED_SEEDS, Way, run, survey};

#[test]
fn the_first_seeds_keep_every_promise_and_reach_what_matters() {
    let survey = survey(0..200, 2, usize::MAX);
    assert_eq!(survey.violations, [], "`make simulate SEED=N` replays a seed");
    assert_eq!(survey.tally.exceeded_caps(), [""; 0]);
    let triggers = ["Silence", "Manual", "Adopted", "NodeDeleted", "OutOfService"];
    for (heading, names) in [
        ("Failovers by trigger", &triggers[..]),
        ("Phases entered", &["Evacuating", "Completed", "Observed"]),
        ("Timeline entries", &["RolledBack", "ProvenClean", "Overridden", "MachineReplaced"]),
        ("Faults", &["WritesHang", "WritesDenied", "MachineCloned", "FailoverRestored"]),
        ("Holds", &["TooManyFenced", "Minority", "OldClient", "FenceFailed", "ApiError"]),
        ("Holds", &["UnfenceLeftover", "DeletionRefused"]),
        ("Totals", &["pods removed", "pods evicted", "volumes released"]),
    ] {
        for name in names {
            assert!(survey.tally.get(heading, name) > 0, "no {name} in:\n{}", survey.tally);
        }
    }
}

#[test]
fn so_do_the_first_seeds_of_each_way_with_a_key() {
    for way in [Way::Monitors, Way::Both] {
        let survey = survey(way.first_seed()..way.first_seed() + 80, 2, usize::MAX);
        assert_eq!(survey.violations, [], "`make simulate SEED=N` replays a seed");
        assert_eq!(survey.tally.exceeded_caps(), [""; 0]);
        for (heading, name) in [
            ("Timeline entries", "FenceRestored"),
            ("Timeline entries", "EarlierEntry"),
            ("Timeline entries", "ProvenClean"),
            ("Faults", "CommandsLateOrTwice"),
            ("Holds", "NoQuorum"),
        ] {
            assert!(survey.tally.get(heading, name) > 0, "no {name} in:\n{}", survey.tally);
        }
    }
}

#[test]
fn so_do_the_first_seeds_with_every_option() {
    let survey = survey(EVERY_OPTION_FROM..EVERY_OPTION_FROM + 120, 2, usize::MAX);
    assert_eq!(survey.violations, [], "`make simulate SEED=N` replays a seed");
    assert_eq!(survey.tally.exceeded_caps(), [""; 0]);
    for (heading, name) in [
        ("Failovers by trigger", "Remediation"),
        ("Timeline entries", "UnmountFailed"),
        ("Totals", "pods drained"),
        ("Totals", "pods of sick volumes evicted"),
        ("Totals", "reboots"),
    ] {
        assert!(survey.tally.get(heading, name) > 0, "no {name} in:\n{}", survey.tally);
    }
}

/// Each needs several rare faults to meet, as long as the world's dice fall as they do.
#[test]
fn the_seeds_that_once_failed_keep_every_promise() {
    for seed in [
        2560, 4604, 4668, 8499, 17663, 37464, 71479, 84759, 84795, 100023, 145426, 228077, 287956,
        349331, 266844, 342422, 352231, 391579, 419124, 522473, 526688, 622027, 644594, 684693,
        732956, 739803, 57395, 912227, 953425, 969401, 983230, 762350, 2000000826, 2000027682,
        3000000020, 3000000795, 3000003492, 3000003665, 3000010750, 3000013337, 3000015022,
        3000020908, 5958, 2695, 1307, 8626, 13142, 14369, 48863, 50068, 63205, 3000003328,
        3000005994, 4000005457, 4000005789, 4000009023, 4000014367, 88794, 187410, 233114, 312764,
        346831, 370536, 410218, 478982, 579549, 3000018029, 3000018636, 4000015113, 4000033053,
    ] {
        assert_eq!(run(seed, false).violation, None, "seed {seed}");
    }
}

#[test]
fn a_replay_is_the_same_run() {
    for seed in 0..8 {
        let (first, second, untraced) = (run(seed, true), run(seed, true), run(seed, false));
        assert!(first.trace.iter().any(|line| line.contains("FAULT")), "seed {seed}");
        assert_eq!(first.trace, second.trace, "seed {seed}");
        assert_eq!(first.tally, untraced.tally, "seed {seed}");
    }
}

#[test]
fn the_plotted_seeds_keep_every_promise() {
    let survey = survey(PLOTTED_SEEDS, 2, usize::MAX);
    assert_eq!(survey.violations, [], "`make simulate SEED=N` replays a seed");
    assert!(survey.tally.get("Totals", "pods removed") > 0, "{}", survey.tally);
}
