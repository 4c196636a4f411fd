use super::*;
use crate::header::UDP;

const START: Tick = Tick::from_nanos(0);

fn flow(protocol: u8, idle: u32) -> Flow {
    Flow { translated: Tuple { protocol, ..Tuple::zeroed() }, idle, ..Flow::zeroed() }
}

fn segment(flags: u8, sequence: u32, acknowledgement: u32) -> Segment {
    Segment { sequence, acknowledgement, flags }
}

fn answered() -> Flow {
    let mut flow = flow(TCP, 3600);
    flow.follow_client(Some(&segment(Tcp::SYN, 1, 0)));
    flow.follow_backend(Some(&segment(Tcp::SYN | Tcp::ACK, u32::MAX, 2)));
    flow
}

fn established() -> Flow {
    let mut flow = answered();
    flow.follow_client(Some(&segment(Tcp::ACK, 2, 0)));
    flow
}

fn lifetime(flow: &Flow) -> u32 {
    (0..10_000).find(|seconds| flow.is_expired(START.after(seconds + 1))).unwrap()
}

#[test]
fn tcp_lives_by_its_state() {
    assert_eq!((answered().state(), lifetime(&answered())), (State::Answered, 60));
    let mut flow = established();
    assert_eq!((flow.state(), lifetime(&flow)), (State::Established, 3600));
    flow.follow_client(Some(&segment(Tcp::FIN | Tcp::ACK, 2, 0)));
    assert_eq!((flow.state(), lifetime(&flow)), (State::Established, 3600), "half closed");
    flow.follow_backend(Some(&segment(Tcp::FIN | Tcp::ACK, 0, 3)));
    assert_eq!((flow.state(), lifetime(&flow)), (State::Closed, 10));
}

#[test]
fn a_guessed_acknowledgement_confirms_nothing() {
    let mut flow = answered();
    flow.follow_client(Some(&segment(Tcp::ACK, 2, 0x1234_5678)));
    assert!(flow.is_unconfirmed());
}

#[test]
fn a_forged_reset_is_undone_by_the_real_client() {
    let mut flow = established();
    flow.follow_client(Some(&segment(Tcp::RST, 999, 0)));
    assert_eq!(flow.state(), State::Closed);
    flow.follow_client(Some(&segment(Tcp::ACK, 2, 0)));
    assert_eq!(flow.state(), State::Established);
}

#[test]
fn a_udp_query_is_spent_soon_after_its_answer_and_a_conversation_is_not() {
    let mut flow = flow(UDP, 60);
    flow.follow_client(None);
    assert!(!flow.is_spent(START.after(2)), "the answer may still come");
    flow.follow_backend(None);
    assert!(flow.is_spent(START.after(2)) && !flow.is_expired(START.after(2)));
    flow.follow_client(None);
    assert!(!flow.is_spent(START.after(59)));
    assert_eq!(lifetime(&flow), 60);
}

#[test]
fn one_address_holds_the_configured_flows_and_leaves_room_for_another() {
    let capacity = i32::try_from(Usage::capacity_for(1000)).unwrap();
    let limit = |usage: fn(i32) -> Usage| {
        (0..capacity).find(|held| !usage(*held).admits((capacity - held).into())).unwrap()
    };
    assert_eq!(limit(|flows| Usage { flows, unconfirmed: 0 }), 1000);
    assert_eq!(limit(|flows| Usage { flows, unconfirmed: flows }), capacity / 3);
    assert!(Usage::default().admits((capacity - 1000).into()));
}
