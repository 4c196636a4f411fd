//! The agent's nftables table, which masquerades (SNAT) Nat flows to this node's pods.
//!
//! Those flows pass through the stack from the sources in [`blixt_ebpf::host`], so that the pod
//! network's policy applies. For each source, the table has rules like these:
//!
//! ```text
//! ip saddr 169.254.98.74 th sport 1024-4788 masquerade to :1024-4788
//! …
//! ip saddr 169.254.98.74 masquerade
//! ```
//!
//! A flow keeps its port, unless the stack has that. It then stays between the same tunnel ports.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
};

use blixt_ebpf::{flow::Tuple, header::UDP, host, nat};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner as Inner,
    NetfilterProtoFamily as Family,
    nftables::{
        ChainAttribute, ChainMessage, Cmp, DataAttribute, ExpressionAttribute, Expressions, Hook,
        HookNumber, Immediate, InetHookNumber, ListAttribute, Meta, MetaKey,
        NfTablesMessage as Message, Operator, Payload, Register, RuleAttribute, RuleMessage,
        TableAttribute, TableMessage,
    },
    none::ControlMessage,
};
use rtnetlink::{
    packet_core::{DefaultNla, NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP},
    sys::protocols::NETLINK_NETFILTER,
};

use super::{
    Conntrack,
    socket::{Packet, Socket},
};

const TABLE: &str = "blixt";
const CHAIN: &str = "postrouting";
/// Just before `srcnat`, where a pod network's own rules might choose any port.
const PRIORITY: u32 = 90;

pub(crate) struct Masquerade {
    nat_ports: RangeInclusive<u16>,
    /// How the last try to install it went; `None` until a flow may need it.
    outcome: Option<Result<(), String>>,
    conntrack: Option<Conntrack>,
}

impl Masquerade {
    pub(crate) fn new(nat_ports: RangeInclusive<u16>) -> Self {
        Self { nat_ports, outcome: None, conntrack: Conntrack::connect().ok() }
    }

    /// The source of a flow's translated tuple, as its backend sees it.
    pub(crate) fn source_of(&self, tuple: &Tuple) -> SocketAddr {
        let conntrack = self.conntrack.as_ref().filter(|_| host::is_source(tuple.source));
        let masqueraded = conntrack.and_then(|conntrack| conntrack.source_of(tuple));
        masqueraded.unwrap_or_else(|| tuple.source.with(tuple.source_port))
    }

    /// Installs the table, unless this agent has already.
    pub(crate) fn require(&mut self) {
        if self.outcome.is_none() {
            self.install();
        }
    }

    /// Installs it again if its rules are gone, as after `nft flush ruleset`.
    pub(crate) fn repair(&mut self) {
        let rules = || call([request(NLM_F_DUMP, Message::GetRule(rule(None)))]);
        if self.outcome.is_some() && !rules().is_ok_and(|rules| rules.len() == self.rules().len()) {
            self.install();
        }
    }

    /// Why it is not installed, though it is needed.
    pub(crate) fn error(&self) -> Option<&str> {
        self.outcome.as_ref()?.as_ref().err().map(String::as_str)
    }

    /// Removes the table, if it is there.
    pub(crate) fn remove() -> io::Result<()> {
        let is_there = call([request(0, Message::GetTable(table()))]).is_ok();
        if is_there { commit([request(0, Message::DeleteTable(table()))]) } else { Ok(()) }
    }

    /// Without the table flows still reach the pods, which then see their source as it is.
    fn install(&mut self) {
        let hook = vec![
            Hook::Number(HookNumber::Inet(InetHookNumber::PostRouting)),
            Hook::Priority(PRIORITY),
        ];
        let chain = vec![
            ChainAttribute::Table(TABLE.into()),
            ChainAttribute::Name(CHAIN.into()),
            ChainAttribute::Type("nat".into()),
            ChainAttribute::Hook(hook),
        ];
        let start = [
            request(NLM_F_CREATE, Message::NewTable(table())),
            request(NLM_F_CREATE, Message::NewChain(ChainMessage { attributes: chain })),
            request(0, Message::DeleteRule(rule(None))),
        ];
        let add = |it| request(NLM_F_CREATE | NLM_F_APPEND, Message::NewRule(rule(Some(it))));
        let outcome = commit(start.into_iter().chain(self.rules().into_iter().map(add)))
            .map_err(|error| format!("cannot install the nftables table {TABLE}: {error}"));
        if let Err(error) = &outcome
            && self.error() != Some(error)
        {
            tracing::warn!("{error}");
        }
        self.outcome = Some(outcome);
    }

    fn rules(&self) -> Vec<Vec<Expressions>> {
        let ranges = || ranges_between_tunnels(&self.nat_ports).into_iter().map(Some).chain([None]);
        let sources = host::SOURCES.into_iter();
        sources.flat_map(|source| ranges().map(move |ports| masquerade(source, ports))).collect()
    }
}

/// The UDP ports that flows use, as ranges that have no tunnel's port.
fn ranges_between_tunnels(ports: &RangeInclusive<u16>) -> Vec<RangeInclusive<u16>> {
    let (mut first, last) = (nat::usable(UDP, *ports.start()), nat::usable(UDP, *ports.end()));
    let mut ranges = Vec::new();
    for tunnel in nat::TUNNEL_PORTS {
        if (first..last).contains(&tunnel) {
            ranges.push(first..=tunnel - 1);
            first = tunnel + 1;
        }
    }
    ranges.push(first..=last);
    ranges
}

fn masquerade(source: IpAddr, ports: Option<RangeInclusive<u16>>) -> Vec<Expressions> {
    const NETWORK_HEADER: u32 = 1;
    const TRANSPORT_HEADER: u32 = 2;
    const NFTA_MASQ_REG_PROTO_MIN: u16 = 2;
    const NFTA_MASQ_REG_PROTO_MAX: u16 = 3;
    let load = |base, offset, len| {
        let to = Payload::DestinationRegister(Register::Reg1);
        let (base, offset, len) = (Payload::Base(base), Payload::Offset(offset), Payload::Len(len));
        Expressions::Payload(vec![to, base, offset, len])
    };
    let compare = |operator, value: &[u8]| {
        let value = Cmp::Data(DataAttribute::Value(value.into()));
        Expressions::Cmp(vec![Cmp::SourceRegister(Register::Reg1), Cmp::Op(operator), value])
    };
    let (family, address, octets) = match source {
        IpAddr::V4(source) => (Family::IPv4, load(NETWORK_HEADER, 12, 4), source.octets().to_vec()),
        IpAddr::V6(source) => (Family::IPv6, load(NETWORK_HEADER, 8, 16), source.octets().to_vec()),
    };
    let mut rule = vec![
        Expressions::Meta(vec![
            Meta::DestinationRegister(Register::Reg1),
            Meta::Key(MetaKey::Nfproto),
        ]),
        compare(Operator::Equal, &[family.into()]),
        address,
        compare(Operator::Equal, &octets),
    ];
    let mut attributes = Vec::new();
    if let Some(ports) = ports {
        let [first, last] = [ports.start(), ports.end()].map(|port| port.to_be_bytes());
        rule.extend([
            load(TRANSPORT_HEADER, 0, 2),
            compare(Operator::GreatherThanEqual, &first),
            compare(Operator::LessThanEqual, &last),
        ]);
        for (port, register, kind) in [
            (first, Register::Reg1, NFTA_MASQ_REG_PROTO_MIN),
            (last, Register::Reg2, NFTA_MASQ_REG_PROTO_MAX),
        ] {
            attributes.push(DefaultNla::new(kind, u32::from(register).to_be_bytes().into()));
            let port = Immediate::Data(DataAttribute::Value(port.into()));
            rule.push(Expressions::Immediate(vec![Immediate::DestinationRegister(register), port]));
        }
    }
    rule.push(Expressions::Other { expression_type: "masq".into(), attributes });
    rule
}

fn table() -> TableMessage {
    TableMessage { attributes: vec![TableAttribute::Name(TABLE.into())] }
}

/// A rule of the chain, or with `None` all of them.
fn rule(expressions: Option<Vec<Expressions>>) -> RuleMessage {
    let mut attributes =
        vec![RuleAttribute::Table(TABLE.into()), RuleAttribute::Chain(CHAIN.into())];
    let listed = |it: Vec<Expressions>| {
        it.into_iter().map(ListAttribute::<ExpressionAttribute>::from).collect()
    };
    attributes.extend(expressions.map(listed).map(RuleAttribute::Expressions));
    RuleMessage { attributes }
}

fn request(flags: u16, message: Message) -> Packet {
    Packet::netfilter(flags, Family::Inet, Inner::NfTables(message))
}

fn call(requests: impl IntoIterator<Item = Packet>) -> io::Result<Vec<Packet>> {
    Socket::open(NETLINK_NETFILTER)?.call(requests)
}

/// Makes changes in one transaction.
fn commit(changes: impl IntoIterator<Item = Packet>) -> io::Result<()> {
    const NFNL_SUBSYS_NFTABLES: u16 = 10;
    let [begin, end] = [ControlMessage::BatchBegin, ControlMessage::BatchEnd].map(|message| {
        let header = NetfilterHeader::new(Family::Unspec, 0, NFNL_SUBSYS_NFTABLES);
        Packet::new(0, &NetfilterMessage::new(header, Inner::None(message)))
    });
    call([begin].into_iter().chain(changes).chain([end])).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_range_has_a_tunnels_port() {
        let default = [1024..=4788, 4790..=6080, 6082..=8284, 8286..=8471, 8473..=29_999];
        assert_eq!(ranges_between_tunnels(&(1024..=29_999)), default);
        assert_eq!(ranges_between_tunnels(&(4788..=4789)), [4788..=4788, 4790..=4790]);
    }
}
