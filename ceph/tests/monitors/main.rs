//! The client against real monitors. Ceph's own client checks what it has done.

mod cluster;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use cluster::{Cluster, DEADLINE, Place, Release};
use picket_ceph::blocklist::Key;
use picket_ceph::{Client, Error, Fsid, Monitor, User};
use serde_json::Value;

const HOUR: Duration = Duration::from_secs(3600);
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

fn range(cidr: &str) -> Key {
    Key::Range(cidr.parse().unwrap())
}

fn one_monitor(release: Release) -> Cluster {
    Cluster::start(release, "secure", &[Place::usual()])
}

async fn keys(client: &Client, epoch: u64) -> Vec<Key> {
    let mut keys =
        Vec::from_iter(client.blocklist(epoch).await.unwrap().entries.iter().map(|it| it.key));
    keys.sort();
    keys
}

async fn blocks_reads_back_and_lifts(release: Release, mode: &str, key_begins: &str) {
    let cluster = Cluster::start(release, mode, &[Place::usual()]);
    assert!(cluster.key_of("picket").starts_with(key_begins));
    let client = cluster.client("picket");
    let all =
        [range("192.0.2.7/32"), range("2001:db8::7/128"), Key::Address([192, 0, 2, 7].into())];
    let mut epoch = 0;
    for key in all {
        epoch = client.block(key, YEAR).await.unwrap();
    }
    let dump = |epoch: u64| -> Value {
        let text = cluster.ceph(&["osd", "dump", &epoch.to_string(), "-f", "json"]);
        serde_json::from_str(&text).unwrap()
    };
    let map = dump(epoch);
    let ranges = Vec::from_iter(map["range_blocklist"].as_object().unwrap().keys());
    assert_eq!(ranges, ["cidr:192.0.2.7:0/32", "cidr:[2001:db8::7]:0/128"]);
    assert!(map["blocklist"]["192.0.2.7:0/0"].is_string());
    let list = client.blocklist(epoch).await.unwrap();
    assert_eq!((list.fsid.to_string(), &map["epoch"]), (cluster.fsid.clone(), &epoch.into()));
    // A slow monitor is asked again, and may carry the command out again in a later epoch.
    assert!(list.epoch >= epoch);
    assert_eq!(dump(list.epoch)["epoch"], list.epoch);
    assert_eq!(keys(&client, epoch).await, all);

    // The second key still covers the address, and removing an absent one is no error.
    for _ in 0..2 {
        epoch = client.unblock(all[0]).await.unwrap();
        assert_eq!(keys(&client, epoch).await, all[1..]);
    }
    cluster.ceph(&["osd", "blocklist", "clear"]);
    assert_eq!(keys(&client, epoch).await, []);
}

#[tokio::test]
async fn ceph_16_in_crc_mode() {
    blocks_reads_back_and_lifts(Release::Installed, "crc", "AQ").await;
}

#[tokio::test]
async fn ceph_16_in_secure_mode() {
    blocks_reads_back_and_lifts(Release::Installed, "secure", "AQ").await;
}

#[tokio::test]
async fn current_ceph_in_crc_mode() {
    blocks_reads_back_and_lifts(Release::Current, "crc", "Ag").await;
}

#[tokio::test]
async fn current_ceph_in_secure_mode() {
    blocks_reads_back_and_lifts(Release::Current, "secure", "Ag").await;
}

/// As Rook sets it up.
#[tokio::test]
async fn current_ceph_takes_an_aes_key_where_that_is_allowed() {
    let cluster = one_monitor(Release::Current);
    cluster.ceph(&["mon", "set", "auth_allowed_ciphers", "aes,aes256k"]);
    assert_eq!(keys(&cluster.client("elder"), 0).await, []);
}

#[tokio::test]
async fn an_entry_that_was_there_before_keeps_its_expiry_and_the_list_shows_that() {
    let cluster = one_monitor(Release::Installed);
    let (client, key) = (cluster.client("picket"), range("192.0.2.7/32"));
    cluster.ceph(&["osd", "blocklist", "range", "add", "192.0.2.7/32"]);
    cluster.ceph(&["osd", "blocklist", "add", "192.0.2.8:0/1703390886"]);
    let epoch = client.block(key, YEAR).await.unwrap();
    let entries = client.blocklist(epoch).await.unwrap().entries;
    assert_eq!(Vec::from_iter(entries.iter().map(|it| it.key)), [key]);
    assert!(entries[0].until < jiff::Timestamp::now() + 2 * HOUR);
}

#[tokio::test]
async fn a_refusal_names_the_key_or_the_missing_cap() {
    for release in [Release::Installed, Release::Current] {
        let (cluster, key) = (one_monitor(release), range("192.0.2.7/32"));
        for id in ["picket", "nobody"] {
            let user = User::new(id, &cluster.new_key()).unwrap();
            let stranger = Client { user, ..cluster.client("picket") };
            assert_eq!(stranger.blocklist(0).await, Err(Error::KeyRefused), "{release:?} {id}");
        }
        let (reader, writer) = (cluster.client("reader"), cluster.client("writer"));
        assert_eq!(reader.block(key, HOUR).await, Err(Error::Forbidden("osd blocklist")));
        assert_eq!(reader.unblock(key).await, Err(Error::Forbidden("osd blocklist")));
        assert_eq!(writer.blocklist(0).await, Err(Error::Forbidden("osd blocklist ls")));
        assert_eq!(keys(&reader, 0).await, []);
    }
}

#[tokio::test]
async fn no_command_goes_to_another_cluster() {
    let cluster = one_monitor(Release::Installed);
    let (client, expected) = (cluster.client("picket"), Fsid([7; 16]));
    let found = client.blocklist(0).await.unwrap().fsid;
    let misled = Client { fsid: Some(expected), ..client.clone() };
    let refusal = misled.block(range("192.0.2.7/32"), HOUR).await;
    assert_eq!(refusal, Err(Error::OtherCluster { found, expected }));
    assert_eq!(keys(&Client { fsid: Some(found), ..client }, 0).await, []);
}

#[tokio::test]
async fn a_monitor_is_found_by_its_v1_port_by_no_port_by_name_and_on_ipv6() {
    let cluster = one_monitor(Release::Installed);
    for port in [Some(6789), None] {
        let mut client = cluster.client("picket");
        client.monitors[0].port = port;
        assert_eq!(keys(&client, 0).await, []);
    }
    for (ip, host) in
        [(IpAddr::from(Ipv4Addr::LOCALHOST), "localhost"), (Ipv6Addr::LOCALHOST.into(), "::1")]
    {
        let cluster = Cluster::start(Release::Installed, "secure", &[Place::any_port_at(ip)]);
        let mut client = cluster.client("picket");
        client.monitors[0].host = host.into();
        assert_eq!(keys(&client, 0).await, []);
    }
}

#[tokio::test]
async fn a_cluster_with_only_v1_is_told_from_one_that_is_not_there() {
    let cluster =
        Cluster::start(Release::Installed, "crc", &[Place { v2: None, ..Place::usual() }]);
    let mut client = cluster.client("picket");
    for port in [Some(6789), None] {
        client.monitors[0].port = port;
        assert_eq!(client.blocklist(0).await, Err(Error::OnlyV1));
    }
    drop(cluster);
    let Err(Error::Unreachable(why)) = client.blocklist(0).await else { panic!("it has gone") };
    assert!(why.contains("refused"), "{why}");
}

#[tokio::test]
async fn a_monitor_that_is_reached_at_another_address_than_its_own_says_so() {
    let cluster = one_monitor(Release::Installed);
    let balancer = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let monitor =
        Monitor { host: "127.0.0.1".into(), port: Some(balancer.local_addr().unwrap().port()) };
    let client = Client { monitors: vec![monitor], ..cluster.client("picket") };
    let relay = async {
        let mut near = balancer.accept().await.unwrap().0;
        // The later tries are refused, which must not hide what the first one found.
        drop(balancer);
        let mut far = tokio::net::TcpStream::connect(cluster.places[0].first()).await.unwrap();
        let _ = tokio::io::copy_bidirectional(&mut near, &mut far).await;
    };
    assert_eq!(tokio::join!(client.blocklist(0), relay).0, Err(Error::OtherAddress));
}

#[tokio::test]
async fn one_frozen_monitor_of_three_holds_no_command_and_two_leave_no_quorum() {
    let cluster = Cluster::start(Release::Installed, "secure", &[(); 3].map(|()| Place::usual()));
    let client = Client { deadline: Duration::from_secs(3), ..cluster.client("picket") };
    let key = range("192.0.2.7/32");
    cluster.freeze(0);
    // The others have to hold an election first.
    let began = Instant::now();
    while client.block(key, HOUR).await.is_err() || client.blocklist(0).await.is_err() {
        assert!(began.elapsed() < DEADLINE, "no command got through");
    }
    assert_eq!(keys(&Client { deadline: DEADLINE, ..client.clone() }, 0).await, [key]);
    cluster.freeze(1);
    assert_eq!(client.unblock(key).await, Err(Error::NoQuorum));
}

#[tokio::test]
async fn a_list_waits_for_the_epoch_that_it_is_asked_for() {
    let cluster = one_monitor(Release::Installed);
    let (client, key) = (cluster.client("picket"), range("192.0.2.7/32"));
    let next = client.blocklist(0).await.unwrap().epoch + 1;
    let (listed, _) = tokio::join!(keys(&client, next), client.block(key, HOUR));
    assert_eq!(listed, [key]);
}
