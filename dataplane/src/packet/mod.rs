//! The few packets that the agent sends itself: ARP, NDP, TCP resets and keepalives.

mod neighbours;
mod tcp;

pub(crate) use neighbours::{Neighbours, solicited_nodes};
pub(crate) use tcp::TcpSender;
