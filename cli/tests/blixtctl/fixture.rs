//! One agent, a client on its link, and a pod on each of two nodes.

use std::{ffi::OsStr, net::SocketAddr, process::Command};

use blixt_lab::net::{Agent, Family, Host, Network, Server, Shape};
use blixt_proto::identity;
use serde_json::Value;

use crate::{Outcome, run};

const POD_PORT: u16 = 8080;

pub(crate) struct Fixture {
    pub(crate) agent: Agent,
    pub(crate) network: Network,
    pub(crate) pods: [Host; 2],
    /// Whether commands use `--address` instead of `--socket`.
    pub(crate) over_tls: bool,
    _servers: [Server; 2],
}

impl Fixture {
    pub(crate) fn new() -> Self {
        let network = Network::new(Shape::Routed);
        let pods = network.nodes.each_ref().map(blixt_lab::net::Node::pod);
        let servers = pods.each_ref().map(|pod| pod.serve(POD_PORT));
        let agent = Agent::start(&network.nodes[0], &[]);
        Self { agent, network, pods, over_tls: false, _servers: servers }
    }

    pub(crate) fn backends(&self, family: Family) -> [SocketAddr; 2] {
        self.pods.each_ref().map(|pod| pod.at(family, POD_PORT))
    }

    /// The backend that is the pod of this name.
    pub(crate) fn backend_named(&self, name: &str, family: Family) -> String {
        let pod = self.pods.iter().find(|pod| pod.name == name).expect("a pod's name");
        pod.at(family, POD_PORT).to_string()
    }

    /// `blixtctl` on the agent's host, with no way to the agent given.
    pub(crate) fn without_target(&self, words: &str) -> Command {
        let mut command = self.agent.beside(env!("CARGO_BIN_EXE_blixtctl"));
        command.args(words.split_whitespace());
        command
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = self.without_target(words);
        if self.over_tls {
            let admin = self.agent.pki.dir(identity::ADMIN);
            command.args(["--address", &self.agent.address().ip().to_string()]);
            for (option, file) in [("--ca", "ca.crt"), ("--cert", "tls.crt"), ("--key", "tls.key")]
            {
                command.arg(option).arg(admin.join(file));
            }
        } else {
            command.args([OsStr::new("--socket"), self.agent.socket().as_os_str()]);
        }
        command
    }

    pub(crate) fn run(&self, words: &str) -> Outcome {
        run(&mut self.command(words), "")
    }

    /// The records that a command prints.
    #[track_caller]
    pub(crate) fn records(&self, words: &str) -> Vec<Value> {
        serde_json::from_value(self.run(&format!("{words} -o json")).json()).expect("a list")
    }

    /// Each listener's protocol and address.
    pub(crate) fn frontends(&self, filter: &str) -> Vec<String> {
        let name = |it: &Value| format!("{} {}", word(&it["protocol"]), word(&it["frontend"]));
        self.records(&format!("listeners {filter}")).iter().map(name).collect()
    }
}

#[track_caller]
pub(crate) fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}
