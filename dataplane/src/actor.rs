//! Sending requests to a part of the agent that owns its state, and giving that part a thread.

use std::{io, pin::pin, time::Duration};

use futures::future::{Either, LocalBoxFuture, select};
use tokio::{
    runtime::Builder,
    sync::{mpsc, oneshot},
    task, time,
};

type Request<T> = Box<dyn for<'a> FnOnce(&'a mut T) -> LocalBoxFuture<'a, ()> + Send>;

/// A part's queue of requests.
pub(crate) struct Mailbox<T>(mpsc::Sender<Request<T>>, mpsc::Receiver<Request<T>>);

impl<T> Mailbox<T> {
    pub(crate) fn new() -> Self {
        let (requests, inbox) = mpsc::channel(16);
        Self(requests, inbox)
    }

    pub(crate) fn handle(&self) -> Handle<T> {
        Handle(self.0.clone())
    }

    pub(crate) async fn next(&mut self) -> Request<T> {
        self.1.recv().await.expect("it has a sender of its own")
    }
}

/// Reaches a part, which serves one request at a time, and each to its end even if the caller leaves.
pub(crate) struct Handle<T>(mpsc::Sender<Request<T>>);

impl<T> Handle<T> {
    /// Has the part do `work`, and waits for the result.
    pub(crate) async fn call<R: Send + 'static, E: From<io::Error> + Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&mut T) -> Result<R, E> + Send + 'static,
    ) -> Result<R, E> {
        let (reply, result) = oneshot::channel();
        let request: Request<T> =
            Box::new(|part| Box::pin(async { drop(reply.send(work(part).await)) }));
        drop(self.0.send(request).await);
        tokio::select! {
            biased;
            Ok(result) = result => result,
            () = self.0.closed() => Err(io::Error::other("the agent is stopping").into()),
        }
    }

    /// Like [`Handle::call`], for work that neither waits nor fails.
    pub(crate) async fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> io::Result<R> {
        self.call(async |part| Ok(work(part))).await
    }
}

/// Runs `work` on a thread with a runtime of its own, where no other task can hold up its timers
/// and sockets. Dropping the future stops it.
pub(crate) async fn on_thread<R: Send + 'static>(
    work: impl AsyncFnOnce() -> anyhow::Result<R> + Send + 'static,
) -> anyhow::Result<R> {
    let (_running, stopped) = oneshot::channel::<()>();
    let run = || {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        match runtime.block_on(select(pin!(work()), stopped)) {
            Either::Left((result, _)) => result,
            Either::Right(_) => anyhow::bail!("the agent is stopping"),
        }
    };
    task::spawn_blocking(run).await?
}

/// Ticks that do not come in a burst after a stall.
pub(crate) fn ticks(period: Duration) -> time::Interval {
    let mut ticks = time::interval(period);
    ticks.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
    ticks
}
