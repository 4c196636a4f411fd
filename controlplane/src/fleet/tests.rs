use std::sync::Arc;

use blixt_proto::{
    model::{Address, Frontend, Listener, Origin, Policy, Protocol},
    v1::{self, update::Content},
};
use prost::Message;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::*;
use crate::engine::Announcer;

const LINK: &str = "192.0.2.0/24";

fn ip(host: u8) -> IpAddr {
    IpAddr::from([192, 0, 2, host])
}

fn state(link: &str, announced: &[u8]) -> NodeState {
    let announced = announced.iter().copied().map(ip).collect();
    NodeState { links: vec![link.parse().unwrap()], announced, ..NodeState::default() }
}

/// A fleet, with the far end of its streams and the announcers that it has found.
struct Bench {
    fleet: Fleet,
    config: Config,
    now: Instant,
    streams: BTreeMap<&'static str, UnboundedReceiver<Update>>,
    announcers: BTreeMap<IpAddr, Announcer>,
}

impl Bench {
    /// Starts as a leader does: it finds the pods and the addresses, and publishes.
    fn new(nodes: &[&str], hosts: &[u8]) -> Self {
        let (mut fleet, now) = (Fleet::default(), Instant::now());
        for node in nodes {
            fleet.add(node, now);
        }
        let announcers = hosts.iter().map(|host| (ip(*host), Announcer::Awaited)).collect();
        let mut bench =
            Self { fleet, config: Config::default(), now, streams: BTreeMap::new(), announcers };
        bench.publish(&[]);
        bench
    }

    fn publish(&mut self, hosts: &[u8]) {
        let address = |host: &u8| {
            (ip(*host), Some(Address { ip: ip(*host), borrowed: false, announce: true }))
        };
        let delta = Delta { addresses: hosts.iter().map(address).collect(), ..Delta::default() };
        self.change(&delta);
    }

    fn change(&mut self, delta: &Delta) {
        self.config.apply(delta.clone());
        self.fleet.publish(delta, &self.config, self.now);
    }

    fn report(&mut self, node: &str, report: Report) {
        self.fleet.report(node, report, self.now);
        self.publish(&[]);
    }

    fn open(&mut self, node: &'static str, link: &str, announced: &[u8]) {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.streams.insert(node, receiver);
        self.fleet.add(node, self.now);
        self.report(node, Report::Opened(state(link, announced), sender));
    }

    fn claim(&mut self, node: &str, announced: &[u8]) {
        self.report(node, Report::State(state(LINK, announced)));
    }

    fn apply(&mut self, node: &str) -> (u64, Content) {
        let Update { generation, content } =
            self.streams.get_mut(node).unwrap().try_recv().unwrap();
        self.report(node, Report::Applied);
        (generation, v1::Update::decode(&*content.concat()).unwrap().content.unwrap())
    }

    fn join(&mut self, node: &'static str, announced: &[u8]) {
        self.open(node, LINK, announced);
        self.apply(node);
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.fleet.expire(self.now);
    }

    /// In the order of their addresses, with `?` for one that is awaited and `-` for nobody.
    fn announcers(&mut self) -> String {
        let changed = self.fleet.announcers(self.announcers.iter().map(|(ip, by)| (*ip, by)));
        self.announcers.extend(changed);
        let names = self.announcers.values().map(|announcer| match announcer {
            Announcer::Awaited => "?",
            Announcer::Nobody => "-",
            Announcer::Node(node) => node,
        });
        names.collect()
    }
}

#[test]
fn a_slow_agent_gets_one_folded_delta_and_holds_up_no_other() {
    let mut bench = Bench::new(&["a", "b"], &[]);
    bench.join("a", &[]);
    bench.open("b", LINK, &[]);
    for host in 1..=3 {
        bench.publish(&[host]);
        assert_eq!(bench.apply("a").0, 1 + u64::from(host));
    }
    assert_eq!(bench.fleet.progress().acknowledged, 0);

    assert!(matches!(bench.apply("b"), (1, Content::Snapshot(_))));
    let (4, Content::Delta(delta)) = bench.apply("b") else { panic!() };
    assert_eq!(delta.addresses.len(), 3);
    assert_eq!(bench.fleet.progress().rollout(4), Rollout::Acknowledged);
}

/// Sets the listeners on these ports to have a name, or removes them.
fn listeners(ports: std::ops::Range<u16>, name: Option<&str>) -> Delta {
    let entry = |port| {
        let frontend = Frontend { address: (ip(1), port).into(), protocol: Protocol::Tcp };
        let listener = name.map(|name| {
            let origin = Origin { listener: name.into(), ..Origin::default() };
            Arc::new(Listener { frontend, origin, groups: Vec::new(), policy: Policy::default() })
        });
        (frontend, listener)
    };
    Delta { listeners: ports.map(entry).collect(), ..Delta::default() }
}

#[test]
fn agents_that_join_and_lag_at_any_time_come_to_the_same_configuration() {
    let nodes = ["a", "b", "c", "d", "e"];
    let changes = [
        listeners(1..600, Some("first")),
        listeners(5..9, None),
        listeners(8..12, Some("second")),
        Delta { addresses: [(ip(1), None)].into(), ..Delta::default() },
        listeners(100..500, None),
    ];
    let mut bench = Bench::new(&nodes, &[]);
    bench.publish(&[1, 2]);
    let mut configs = nodes.map(|_| Config::default());
    let mut catch_up = |bench: &mut Bench, index: usize| {
        while !bench.streams[nodes[index]].is_empty() {
            match bench.apply(nodes[index]).1 {
                Content::Snapshot(snapshot) => configs[index] = snapshot.try_into().unwrap(),
                Content::Delta(delta) => configs[index].apply(delta.try_into().unwrap()),
            }
        }
        assert_eq!(configs[index], bench.config, "{}", nodes[index]);
    };
    for (step, delta) in changes.iter().enumerate() {
        bench.change(delta);
        bench.open(nodes[step], LINK, &[]);
        (0..=step).filter(|index| (step + index) % 3 == 0).for_each(|it| catch_up(&mut bench, it));
    }
    (0..nodes.len()).for_each(|index| catch_up(&mut bench, index));
}

#[test]
fn a_change_to_most_listeners_is_sent_as_a_snapshot() {
    let mut bench = Bench::new(&["a"], &[]);
    bench.change(&listeners(1..2000, Some("first")));
    bench.join("a", &[]);
    bench.change(&listeners(1..400, Some("second")));
    assert!(matches!(bench.apply("a").1, Content::Delta(_)));
    bench.change(&listeners(1..1500, Some("third")));
    assert!(matches!(bench.apply("a").1, Content::Snapshot(_)));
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
fn a_new_leader_waits_for_every_agent_but_not_for_ever() {
    let mut bench = Bench::new(&["a", "b"], &[]);
    bench.join("a", &[]);
    assert!(bench.fleet.progress().starting);
    bench.wait(GRACE);
    assert!(!bench.fleet.progress().starting);
}

#[test]
fn an_announcer_is_awaited_only_if_a_node_is_on_the_link() {
    let mut bench = Bench::new(&[], &[1]);
    bench.open("far", "198.51.100.0/24", &[]);
    assert_eq!(bench.announcers(), "-");
    bench.join("a", &[]);
    assert_eq!(bench.announcers(), "?");
    bench.claim("a", &[1]);
    assert_eq!(bench.announcers(), "a");
}

#[test]
fn a_restarting_agent_keeps_its_addresses_for_the_grace() {
    let mut bench = Bench::new(&["a"], &[1]);
    bench.join("a", &[1]);
    assert_eq!(bench.announcers(), "a");
    bench.fleet.remove("a", bench.now);
    bench.wait(GRACE / 2);
    assert_eq!(bench.announcers(), "a");
    bench.wait(GRACE / 2);
    assert_eq!(bench.announcers(), "-");
}

#[test]
fn the_newest_claim_wins_and_a_dead_node_s_never_returns() {
    let mut bench = Bench::new(&["a", "b"], &[1, 2]);
    bench.join("a", &[]);
    bench.join("b", &[1]);
    assert_eq!(bench.announcers(), "b?");
    bench.claim("a", &[1]);
    bench.claim("b", &[1, 2]);
    assert_eq!(bench.announcers(), "ab", "to repeat a claim does not renew it");

    bench.report("b", Report::Closed);
    bench.claim("a", &[]);
    assert_eq!(bench.announcers(), "?b");
}
