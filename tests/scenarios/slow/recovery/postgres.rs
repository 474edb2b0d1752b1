//! A real database, through one partition after another.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use picket_lab::{Lab, Network, Storage, Volume, Way, scenario, wait_for, wait_until};
use serde_json::json;

use super::{running, set_rejoin};
use crate::expect::{self, DEADLINE};
use crate::slow::shapes::manifests::workload;

const PARTITIONS: u32 = 10;
/// Its lock file names a process of an earlier container.
const SERVER: &str = r#"bin=(/usr/lib/postgresql/*/bin) data=/volume/data
    as=(setpriv --reuid nobody --regid 65534 --clear-groups)
    if [ ! -d $data ]; then
        install -d -o nobody -m 700 $data
        "${as[@]}" $bin/initdb $data --username lab --auth trust --wal-segsize 1 --no-locale --no-sync
        echo 'host all all all trust' >>$data/pg_hba.conf
        "${as[@]}" $bin/initdb $data --sync-only
    fi
    rm -f $data/postmaster.pid
    exec "${as[@]}" $bin/postgres -D $data -h '*' -k '' -c shared_buffers=4MB -c max_wal_size=4MB \
        -c min_wal_size=2MB -c recovery_init_sync_method=syncfs"#;

/// Its clients are on its own node, so that they still reach it while that is cut off.
struct Server<'a> {
    lab: &'a Lab,
    node: String,
    address: String,
}

impl<'a> Server<'a> {
    /// Waits for one that answers on any other node.
    fn find(lab: &'a Lab, not_on: &str) -> Result<Self> {
        wait_for("PostgreSQL to answer", 2 * DEADLINE, || {
            let pod = lab.get("pod/db-0")?;
            let text = |path| {
                pod.pointer(path).and_then(|it| it.as_str()).map(str::to_owned).context(path)
            };
            let server =
                Self { lab, node: text("/spec/nodeName")?, address: text("/status/podIP")? };
            ensure!(server.node != not_on, "it is still on {not_on}");
            server.run("select 1").map(|_| Some(server))
        })
    }

    fn run(&self, sql: &str) -> Result<String> {
        let psql = r#"bin=(/usr/lib/postgresql/*/bin); exec timeout 20 $bin/psql -XAt -U lab -h "$0" -c "$1" postgres"#;
        self.lab.on(&self.node, &["bash", "-c", psql, &self.address, sql])
    }

    fn commits(&self, row: u32) -> bool {
        self.run(&format!("insert into ledger values ({row})")).is_ok()
    }
}

/// Cuts the server's node off under load. Returns the next server, and the rows that were committed.
fn partition<'a>(
    old: &Server<'a>,
    first_row: u32,
    networks: &[Network],
) -> Result<(Server<'a>, Vec<u32>)> {
    let (has_begun, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let rows = (first_row..).take_while(|_| !is_over.load(Ordering::Relaxed));
            let committed = rows.filter(|row| old.commits(*row));
            committed.inspect(|_| has_begun.store(true, Ordering::Relaxed)).collect()
        });
        let new = wait_until("a commit", DEADLINE, || Ok(has_begun.load(Ordering::Relaxed)))
            .and_then(|()| old.lab.cut(&old.node, networks))
            .and_then(|()| Server::find(old.lab, &old.node));
        is_over.store(true, Ordering::Relaxed);
        Ok((new?, load.join().expect("the load does not panic")))
    })
}

#[test]
fn ten_partitions_lose_no_row_and_need_nobody() -> Result<()> {
    scenario(expect::tuned_with(Way::Monitors), |lab| {
        set_rejoin(
            lab,
            &json!({"cleanup": "UnmountThenReboot", "stopOldPods": true, "settleFor": "1s"}),
        )?;
        let volume = lab.prepare_writer("db", Volume::of(Storage::CephFs))?;
        // So that it goes back and forth, and each node has to mount again what it has lost.
        lab.kubectl(&["cordon", "n1"])?;
        lab.apply(&[workload("StatefulSet", "db", running(SERVER, volume.idle_pod_spec()))])?;
        let (mut server, mut committed) = (Server::find(lab, "n1")?, BTreeSet::new());
        server.run("create table ledger (id int primary key)")?;
        for round in 0..PARTITIONS {
            let networks = if round % 3 == 2 { &Network::BOTH[..] } else { &[Network::Cluster] };
            let (next, rows) = partition(&server, round * 100_000, networks)?;
            committed.extend(rows);
            lab.heal(&server.node)?;
            expect::rejoined(lab, &server.node)?;
            lab.wait_until_protected()?;
            server = next;
            let stored = server.run("select id from ledger")?;
            let stored: BTreeSet<u32> = stored.lines().map(str::parse).collect::<Result<_, _>>()?;
            assert_eq!(
                Vec::from_iter(committed.difference(&stored)),
                [&0; 0],
                "lost in round {round}"
            );
        }
        eprintln!("{} rows were committed", committed.len());
        assert_eq!(lab.failovers()?.len(), PARTITIONS as usize);
        Ok(())
    })
}
