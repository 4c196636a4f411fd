//! A seeded mix of faults and changes, after which everything must be as it should.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    net::SocketAddr,
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use blixt_lab::{
    cluster::{
        API_SERVER_PORT, Backends, Cluster, Cut, Fault, Kind, SYSTEM, Tenant, manifest::routes,
    },
    eventually,
};
use blixt_proto::model::Protocol::{Tcp, Udp};
use serde_json::{Value, json};

use super::{NODES, await_owner, backends, expose, frontends, on_three_nodes};
use crate::blixtctl::attempt;

const ROUNDS: usize = 3;
const SERVICES: [&str; 2] = ["blue", "green"];
const ROUTE_KINDS: [Kind; 2] = [Kind::TCP_ROUTE, Kind::UDP_ROUTE];

/// A seeded linear congruential generator, with Knuth's constants.
struct Rng(u64);

impl Rng {
    fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        usize::try_from(self.0 >> 33).unwrap() % bound
    }

    fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.below(among.len())].clone()
    }
}

#[derive(Clone, Copy, Debug)]
enum FaultKind {
    CutLink,
    KillAgent,
    KillLeader,
    ApiOutage,
}

/// What the test has asked for, kept apart from anything that Blixt says.
#[derive(Default)]
struct Wanted {
    /// Each Gateway's mode, and the Service of its routes unless they are deleted.
    gateways: BTreeMap<String, (&'static str, Option<&'static str>)>,
    deleted: Vec<(Kind, String)>,
    made: usize,
}

impl Wanted {
    /// Names are never used again, since a finalizer may still hold the last object of one.
    fn create(&mut self, tenant: &Tenant<'_>, rng: &mut Rng) {
        self.made += 1;
        let name = format!("edge-{}", self.made);
        let (mode, service) = (rng.pick(&["direct", "nat"]), rng.pick(&SERVICES));
        expose(tenant, &name, mode, service);
        self.gateways.insert(name, (mode, Some(service)));
    }

    fn churn(&mut self, tenant: &Tenant<'_>, rng: &mut Rng) {
        let routed = self.gateways.iter().filter(|(_, (_, service))| service.is_some());
        let routed: Vec<_> = routed.map(|(name, (mode, _))| (name.clone(), *mode)).collect();
        if routed.len() < 4 {
            return self.create(tenant, rng);
        }
        let (name, mode) = rng.pick(&routed);
        let doomed = match rng.below(4) {
            0 => {
                self.gateways.insert(name.clone(), (mode, None));
                ROUTE_KINDS.to_vec()
            }
            1 => {
                self.gateways.remove(&name);
                vec![Kind::GATEWAY, Kind::TCP_ROUTE, Kind::UDP_ROUTE]
            }
            _ => {
                let service = rng.pick(&SERVICES);
                tenant.apply(routes(&name, service));
                self.gateways.insert(name.clone(), (mode, Some(service)));
                Vec::new()
            }
        };
        for kind in doomed {
            tenant.delete(kind, &name);
            self.deleted.push((kind, name.clone()));
        }
    }
}

fn inject<'a>(cluster: &'a Cluster, kind: FaultKind, rng: &mut Rng) -> Option<Fault<'a>> {
    let (node, cut) = (rng.pick(&NODES), rng.pick(&[Cut::Carrier, Cut::Silent]));
    println!("{kind:?}, with {node} and {cut:?} drawn");
    let (component, field, wanted) = match kind {
        FaultKind::CutLink => return Some(cluster.cut(node, cut)),
        // The test itself goes on making changes, from the API server's own host.
        FaultKind::ApiOutage => return Some(cluster.refuse("cp", API_SERVER_PORT)),
        FaultKind::KillAgent => ("dataplane", "/spec/nodeName", node.to_owned()),
        // The Lease names it also while it is cut off.
        FaultKind::KillLeader => {
            let holder = "jsonpath={.items[0].spec.holderIdentity}";
            let name = cluster.kubectl(&["-n", SYSTEM, "get", "leases", "-o", holder]);
            ("controlplane", "/metadata/name", name)
        }
    };
    for pod in cluster.system_pods(component).unwrap() {
        if pod.text(field) == wanted {
            cluster.kill(&pod);
        }
    }
    None
}

/// One listener of one node, in the terms that can be foretold.
fn row(
    node: &str,
    protocol: &str,
    frontend: &str,
    gateway: &str,
    mode: &str,
    pods: &[&str],
) -> String {
    json!([node, protocol, frontend, gateway, mode.to_lowercase(), BTreeSet::from_iter(pods)])
        .to_string()
}

fn listeners(cluster: &Cluster) -> Result<BTreeSet<String>> {
    fn word<'a>(record: &'a Value, field: &str) -> &'a str {
        record[field].as_str().unwrap_or_default()
    }
    let (records, succeeded, stderr) = attempt(cluster, "listeners");
    ensure!(succeeded, "{stderr}");
    let rows = records.iter().map(|it| {
        let pods = it["backends"].as_array().unwrap().iter().map(|backend| word(backend, "pod"));
        let [node, protocol, frontend, gateway, mode] =
            ["node", "protocol", "frontend", "gateway", "forwarding"].map(|field| word(it, field));
        row(node, protocol, frontend, gateway, mode, &pods.collect::<Vec<_>>())
    });
    Ok(rows.collect())
}

/// Sends traffic through each node in turn, which shows what its maps really hold. A Gateway's
/// two addresses take a protocol each.
fn assert_every_node_forwards(cluster: &Cluster, backends: &Backends<'_>, frontend: SocketAddr) {
    for node in NODES {
        let _detour = cluster.pin_neighbour(frontend.ip(), node);
        let protocol = if frontend.is_ipv4() { Tcp } else { Udp };
        eventually("the node forwards", || backends.are_reached(protocol, frontend, ""));
    }
}

#[test]
fn after_random_faults_every_agent_has_what_is_wanted_and_no_finalizer_is_stuck() {
    let seed = env::var("BLIXT_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    println!("BLIXT_SEED={seed}");
    on_three_nodes(|cluster, tenant| {
        let (mut rng, mut wanted) = (Rng(seed), Wanted::default());
        (0..5).for_each(|_| wanted.create(tenant, &mut rng));
        let services = BTreeMap::from(SERVICES.map(|name| (name, backends(tenant, name))));

        // Each round has every kind of fault, in an order of its own, and they overlap.
        for _ in 0..ROUNDS {
            let mut kinds = vec![
                FaultKind::CutLink,
                FaultKind::KillAgent,
                FaultKind::KillLeader,
                FaultKind::ApiOutage,
            ];
            let mut lasting = Vec::new();
            while !kinds.is_empty() {
                let kind = kinds.swap_remove(rng.below(kinds.len()));
                lasting.extend(inject(cluster, kind, &mut rng));
                for _ in 0..3 {
                    wanted.churn(tenant, &mut rng);
                    thread::sleep(Duration::from_millis(rng.below(600) as u64));
                }
            }
            drop(lasting);
            // The next round needs a leader to kill, but does not wait for all else to mend.
            eventually("a replica leads", || cluster.leader());
        }

        cluster.await_agents(NODES.len());
        for (kind, name) in &wanted.deleted {
            tenant.await_gone(*kind, name);
        }
        let (mut expected, mut routed) = (BTreeSet::new(), Vec::new());
        for (name, (mode, service)) in &wanted.gateways {
            let backends = service.map(|service| &services[service]);
            let pods = backends.map(Backends::names).unwrap_or_default();
            let pods: Vec<_> = pods.iter().map(String::as_str).collect();
            let gateway = format!("{}/{name}", tenant.name());
            for frontend in frontends(tenant, name) {
                await_owner(cluster, frontend);
                routed.extend(backends.map(|backends| (backends, frontend)));
                for (node, protocol) in NODES.iter().flat_map(|it| [(it, "TCP"), (it, "UDP")]) {
                    expected.insert(row(
                        node,
                        protocol,
                        &frontend.to_string(),
                        &gateway,
                        mode,
                        &pods,
                    ));
                }
            }
        }
        eventually("every agent has exactly the wanted listeners", || {
            let found = listeners(cluster)?;
            let (missing, extra) = (&expected - &found, &found - &expected);
            ensure!(found == expected, "missing {missing:#?}, extra {extra:#?}");
            Ok(())
        });
        for (backends, frontend) in routed {
            assert_every_node_forwards(cluster, backends, frontend);
        }
        cluster.call(&["await_blixt"]);
    });
}
