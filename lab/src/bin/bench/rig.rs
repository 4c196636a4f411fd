//! One system under test: a sender, a forwarder and a sink.
//!
//! The forwarder's device runs its receive path in a kernel thread, on a CPU of its own. That
//! thread's CPU time, over the packets that reach the sink, is the cost of a packet. It includes
//! the veth devices and the sink, which are the same for every system.

use std::{fs, net::SocketAddr, process, thread, time::Duration};

use anyhow::{Context, ensure};
use blixt_lab::net::{Agent, Family::V4, Host, Network, Shape, Wire, frame, listener};
use blixt_proto::model::Protocol::Udp;
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    time::ClockId,
    unistd::Pid,
};

pub(crate) const FLOWS: u16 = 32_768;
/// The sink's ports stand for this many backends, as one has too few source ports for the flows.
const BACKENDS: u16 = 4;
const FIRST_PORT: u16 = 8080;
/// With the headers, this makes a frame of 64 bytes.
const PAYLOAD: [u8; 22] = [0; 22];
/// How often each flow sends in a round.
const PASSES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum System {
    Routing,
    Nftables,
    Blixt,
}

impl System {
    pub(crate) const ALL: [Self; 3] = [Self::Routing, Self::Nftables, Self::Blixt];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Routing => "routing",
            Self::Nftables => "nftables",
            Self::Blixt => "blixt-tc",
        }
    }
}

pub(crate) struct Rig {
    wire: Wire,
    frames: Vec<Vec<u8>>,
    sender_cpu: usize,
    forwarder: ClockId,
    sink: Host,
    _agent: Option<Agent>,
    _network: Network,
}

impl Rig {
    pub(crate) fn new(system: System) -> anyhow::Result<Self> {
        let network = Network::new(Shape::Routed);
        let node = &network.nodes[0];
        // With no rule left, the node tracks no connections unless the system under test does.
        node.sh("nft flush ruleset");
        let sink = node.pod();
        let backends: Vec<_> =
            (0..BACKENDS).map(|number| sink.at(V4, FIRST_PORT + number)).collect();
        let (ip, last_port) = (sink.ip(V4), FIRST_PORT + BACKENDS - 1);
        sink.sh(&format!(
            "nft 'table netdev sink {{
               counter delivered {{}}
               chain ingress {{
                 type filter hook ingress device eth0 priority 0
                 ip daddr {ip} udp dport {FIRST_PORT}-{last_port} counter name delivered drop
               }}
             }}'"
        ));

        let device = format!("in{}-{}", system as u8, process::id());
        let sender = connect_sender(node, &device)?;
        let frontend = V4.vip(0, 80);
        let agent = (system == System::Blixt).then(|| {
            let agent = Agent::start(node, &["--interface", &device, "--max-flows", "200000"]);
            agent.serve([listener(Udp, frontend, &backends)]);
            agent
        });
        if system == System::Nftables {
            node.sh(&nat_rules(frontend, &backends));
        }

        let mac = node.mac(&device);
        let flow = |number: u16| {
            let to = if system == System::Routing {
                backends[usize::from(number % BACKENDS)]
            } else {
                frontend
            };
            frame(mac, Udp, sender.at(V4, 1024 + number), to, &PAYLOAD)
        };
        let [sender_cpu, forwarder_cpu] = two_cpus()?;
        let thread = receive_thread(&device)?;
        pin(thread, forwarder_cpu)?;
        let rig = Self {
            wire: sender.wire("eth0"),
            frames: (0..FLOWS).map(flow).collect(),
            sender_cpu,
            forwarder: ClockId::pid_cpu_clock_id(thread)?,
            sink,
            _agent: agent,
            _network: network,
        };
        // Opens the flows, so that the rounds measure forwarding alone.
        for _ in 0..3 {
            rig.nanoseconds_per_packet()?;
        }
        Ok(rig)
    }

    pub(crate) fn nanoseconds_per_packet(&self) -> anyhow::Result<f64> {
        let read = || anyhow::Ok((self.delivered()?, Duration::from(self.forwarder.now()?)));
        let before = read()?;
        let send = || {
            pin(Pid::from_raw(0), self.sender_cpu)
                .map(|()| (0..PASSES).for_each(|_| self.wire.send(&self.frames)))
        };
        thread::scope(|scope| scope.spawn(send).join()).expect("sending does not panic")?;
        let after = read()?;
        let delivered = u32::try_from(after.0 - before.0)?;
        ensure!(delivered >= FLOWS.into(), "only {delivered} packets were delivered in a round");
        Ok(after.1.saturating_sub(before.1).as_secs_f64() * 1e9 / f64::from(delivered))
    }

    fn delivered(&self) -> anyhow::Result<u64> {
        let counters: serde_json::Value =
            serde_json::from_str(&self.sink.sh("nft -j list counters"))?;
        counters["nftables"][1]["counter"]["packets"].as_u64().context("the sink has no counter")
    }
}

/// Joins a new host straight to the forwarder, whose end gets a receive thread.
fn connect_sender(node: &Host, device: &str) -> anyhow::Result<Host> {
    let sender =
        Host::plug("sender", node, device, ["10.97.0.2".parse()?, "fd00:97::2".parse()?], false);
    // A veth takes the receive thread's way only if it coalesces, and its peer does not segment.
    sender.sh("ethtool -K eth0 tso off");
    node.sh(&format!(
        "ip addr add 10.97.0.1/24 dev {device}; ethtool -K {device} gro on
         unshare --mount sh -ec 'mount -t sysfs sysfs /sys; echo 1 >/sys/class/net/{device}/threaded'"
    ));
    Ok(sender)
}

/// The least that nftables needs to do what Blixt does: choose a backend, and rewrite both ends.
fn nat_rules(frontend: SocketAddr, backends: &[SocketAddr]) -> String {
    let choices = backends
        .iter()
        .zip(0..)
        .map(|(it, number)| format!("{number} : {} . {}", it.ip(), it.port()));
    let (ip, port, choices) =
        (frontend.ip(), frontend.port(), choices.collect::<Vec<_>>().join(", "));
    format!(
        "nft 'table ip nat {{
           chain prerouting {{
             type nat hook prerouting priority dstnat
             ip daddr {ip} udp dport {port} dnat ip addr . port to numgen random mod {BACKENDS} map {{ {choices} }}
           }}
           chain postrouting {{ type nat hook postrouting priority srcnat; ct status dnat masquerade; }}
         }}'"
    )
}

fn receive_thread(device: &str) -> anyhow::Result<Pid> {
    let name = format!("napi/{device}-");
    let is_it = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it.starts_with(&name))
    };
    let mut pids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.find(is_it)
        .map(Pid::from_raw)
        .with_context(|| format!("no kernel thread is named {name}…"))
}

fn two_cpus() -> anyhow::Result<[usize; 2]> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let mut cpus = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true));
    cpus.next().zip(cpus.next_back()).map(Into::into).context("the benchmark needs two CPUs")
}

fn pin(thread: Pid, cpu: usize) -> nix::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu)?;
    sched_setaffinity(thread, &set)
}
