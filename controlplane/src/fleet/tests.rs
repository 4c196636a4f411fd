use std::collections::BTreeSet;

use blixt_proto::model::Address;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::*;

const LINK: &str = "192.0.2.0/24";

fn ip(host: u8) -> IpAddr {
    IpAddr::from([192, 0, 2, host])
}

/// A fleet, with the far end of its streams and the owners that it has chosen.
struct Bench {
    fleet: Fleet,
    now: Instant,
    streams: BTreeMap<&'static str, UnboundedReceiver<Update>>,
    owners: BTreeMap<IpAddr, Option<String>>,
    inherited: BTreeSet<IpAddr>,
}

impl Bench {
    /// Starts as a leader does: it finds the pods and the addresses, and publishes.
    fn new(nodes: &[&str], hosts: &[u8]) -> Self {
        let (mut fleet, now) = (Fleet::default(), Instant::now());
        for node in nodes {
            fleet.add(node, now);
        }
        let inherited: BTreeSet<_> = hosts.iter().copied().map(ip).collect();
        let owners = inherited.iter().map(|ip| (*ip, None)).collect();
        let mut bench = Self { fleet, now, streams: BTreeMap::new(), owners, inherited };
        bench.publish(&[]);
        bench
    }

    fn publish(&mut self, hosts: &[u8]) {
        let address =
            |host: &u8| (ip(*host), Some(Address { ip: ip(*host), borrowed: false, owner: None }));
        let delta = Delta { addresses: hosts.iter().map(address).collect(), ..Delta::default() };
        self.owners.extend(delta.addresses.keys().map(|ip| (*ip, None)));
        self.fleet.publish(&delta, &Config::default(), self.now);
    }

    fn report(&mut self, node: &str, report: Report) {
        self.fleet.report(node, report, self.now);
        self.publish(&[]);
    }

    fn open(&mut self, node: &'static str, link: &str, announced: &[u8]) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let announced = announced.iter().copied().map(ip).collect();
        self.streams.insert(node, receiver);
        self.fleet.add(node, self.now);
        self.report(
            node,
            Report::Opened(NodeState { links: vec![link.parse().unwrap()], announced }, sender),
        );
    }

    fn apply(&mut self, node: &str) -> Update {
        let update = self.streams.get_mut(node).unwrap().try_recv().unwrap();
        self.report(node, Report::Applied);
        update
    }

    fn join(&mut self, node: &'static str, announced: &[u8]) {
        self.open(node, LINK, announced);
        self.apply(node);
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.fleet.expire(self.now);
    }

    /// The owners in the order of their addresses, with `-` for none. Node `x` is excluded.
    fn owners(&mut self) -> String {
        let addresses = self.owners.iter().map(|(&ip, owner)| Placement {
            ip,
            owner: owner.as_deref(),
            inherited: self.inherited.contains(&ip),
        });
        let moves = self.fleet.place(addresses, |node| node == "x");
        self.owners.extend(moves);
        self.owners.values().map(|owner| owner.as_deref().unwrap_or("-")).collect()
    }
}

#[test]
fn a_slow_agent_gets_one_folded_delta_and_holds_up_no_other() {
    let mut bench = Bench::new(&["a", "b"], &[]);
    bench.join("a", &[]);
    bench.open("b", LINK, &[]);
    for host in 1..=3 {
        bench.publish(&[host]);
        assert_eq!(bench.apply("a").generation, 1 + u64::from(host));
    }
    assert_eq!(bench.fleet.progress().acknowledged, 0);

    assert!(matches!(bench.apply("b"), Update { generation: 1, content: Content::Snapshot(_) }));
    let Update { generation: 4, content: Content::Delta(delta) } = bench.apply("b") else {
        panic!()
    };
    assert_eq!(delta.addresses.len(), 3);
    assert_eq!(bench.fleet.progress().rollout(4), Rollout::Acknowledged);
}

#[test]
fn a_dead_agent_blocks_no_status_and_delays_a_finalizer_by_its_grace() {
    let mut bench = Bench::new(&["a", "b"], &[]);
    bench.join("a", &[]);
    bench.join("b", &[]);
    bench.report("b", Report::Closed);
    bench.publish(&[1]);
    bench.apply("a");
    let progress = bench.fleet.progress();
    assert_eq!((progress.acknowledged, progress.released), (2, 1));

    bench.wait(GRACE);
    assert_eq!(bench.fleet.progress().released, 2);
}

#[test]
fn a_rejection_is_told_until_the_agent_recovers() {
    let mut bench = Bench::new(&["a", "b"], &[]);
    bench.join("a", &[]);
    bench.open("b", LINK, &[]);
    bench.report("b", Report::Rejected("is full".into()));
    assert_eq!(
        bench.fleet.progress().rollout(1),
        Rollout::Pending("The agent on node b is full".into())
    );

    bench.join("b", &[]);
    assert_eq!(bench.fleet.progress().rollout(1), Rollout::Acknowledged);
}

#[test]
fn a_new_leader_keeps_what_is_announced_and_waits_for_every_agent() {
    let mut bench = Bench::new(&["a", "b"], &[1, 2, 3, 4]);
    bench.open("a", LINK, &[2]);
    assert_eq!(bench.owners(), "-a--");
    bench.apply("a");
    bench.publish(&[5]);
    assert_eq!(bench.owners(), "-a--a", "a new address has nothing to wait for");
    bench.join("b", &[1, 2]);
    assert_eq!(bench.owners(), "babaa");
}

#[test]
fn an_agent_that_never_answers_is_given_up_on() {
    let mut bench = Bench::new(&["a", "b"], &[1]);
    bench.join("a", &[]);
    assert_eq!(bench.owners(), "-");
    bench.wait(GRACE);
    assert_eq!(bench.owners(), "a");
}

#[test]
fn an_address_moves_only_after_the_grace_and_never_back() {
    let mut bench = Bench::new(&["a", "b"], &[1, 2, 3, 4]);
    bench.join("a", &[]);
    bench.join("b", &[]);
    assert_eq!(bench.owners(), "abab");

    bench.fleet.remove("a", bench.now);
    bench.wait(GRACE / 2);
    assert_eq!(bench.owners(), "abab");
    bench.join("a", &[]);
    bench.wait(GRACE);
    assert_eq!(bench.owners(), "abab");

    bench.report("a", Report::Closed);
    bench.wait(GRACE);
    assert_eq!(bench.owners(), "bbbb");
    bench.join("a", &[1, 3]);
    bench.join("c", &[]);
    assert_eq!(bench.owners(), "bbbb");
}

#[test]
fn an_owner_is_on_the_link_and_excluded_only_as_a_last_resort() {
    let mut bench = Bench::new(&[], &[1]);
    bench.open("far", "198.51.100.0/24", &[1]);
    bench.apply("far");
    assert_eq!(bench.owners(), "-");
    bench.join("x", &[]);
    assert_eq!(bench.owners(), "x");
    bench.join("y", &[]);
    bench.publish(&[2, 3]);
    assert_eq!(bench.owners(), "xyy");
}
