//! TCP clients and servers for turns of a tenth of a second, which is too short for sockperf.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use blixt_lab::net::TIMEOUT;
use socket2::{Domain, SockRef, Socket, Type};

use crate::{cpu::Cpu, testbed::Testbed};

const WARMING: Duration = Duration::from_millis(10);
const TURN: Duration = Duration::from_millis(100);
const MESSAGE: [u8; 64] = [b'?'; 64];

/// Connections a second, each with one round trip, after which the server closes it.
pub(crate) fn connections(testbed: &Testbed, destinations: &[SocketAddr]) -> Result<f64> {
    let mut upcoming = destinations.iter().cycle();
    with_server(testbed, destinations[0].port(), 1, || {
        rate(|| {
            let mut stream = connect(upcoming.next().expect("a cycle has no end"))?;
            ask(&mut stream)?;
            match stream.read(&mut [0])? {
                0 => Ok(()),
                _ => Err(io::Error::other("the server said too much")),
            }
        })
    })
}

/// Round trips a second on one connection.
pub(crate) fn round_trips(testbed: &Testbed, destination: SocketAddr) -> Result<f64> {
    with_server(testbed, destination.port(), usize::MAX, || {
        let mut stream = connect(&destination)?;
        rate(|| ask(&mut stream))
    })
}

/// Runs a client against a server that echoes up to `messages` on each connection.
fn with_server(
    testbed: &Testbed,
    port: u16,
    messages: usize,
    client: impl FnOnce() -> Result<f64> + Send,
) -> Result<f64> {
    let cpu = Cpu::measured()?;
    let listener = testbed.backend.run(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))?;
    // Accepted sockets inherit it.
    SockRef::from(&listener).set_read_timeout(Some(TIMEOUT))?;
    let serve = || {
        for mut stream in listener.incoming().map_while(Result::ok) {
            let mut message = MESSAGE;
            // The client reports a connection that fails.
            let _ = (0..messages).try_for_each(|_| {
                stream.read_exact(&mut message).and_then(|()| stream.write_all(&message))
            });
        }
        Ok(())
    };
    thread::scope(|scope| {
        let server = scope.spawn(|| cpu.run(&testbed.backend, serve));
        let rate = cpu.run(&testbed.client, client);
        SockRef::from(&listener).shutdown(Shutdown::Both)?;
        server.join().expect("the server does not panic").and(rate)
    })
}

fn connect(server: &SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    // This bounds `connect` too, in fewer system calls than `connect_timeout` takes.
    socket.set_write_timeout(Some(TIMEOUT))?;
    socket.connect(&(*server).into())?;
    Ok(socket.into())
}

fn ask(stream: &mut TcpStream) -> io::Result<()> {
    let mut echo = [0; MESSAGE.len()];
    stream.write_all(&MESSAGE)?;
    stream.read_exact(&mut echo)?;
    if echo == MESSAGE { Ok(()) } else { Err(io::Error::other("the echo differs")) }
}

/// How often `step` succeeds in a second. One that fails ends the benchmark.
fn rate(mut step: impl FnMut() -> io::Result<()>) -> Result<f64> {
    let mut repeat = |duration| {
        let (start, mut count) = (Instant::now(), 0);
        while start.elapsed() < duration {
            step()?;
            count += 1;
        }
        Ok(f64::from(count) / start.elapsed().as_secs_f64())
    };
    repeat(WARMING).and_then(|_| repeat(TURN))
}
