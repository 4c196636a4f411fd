//! Which tests run side by side.
//!
//! Most tests spend their time waiting, so `make test` starts them all at once, and the limits here
//! keep a small machine busy without starving a cluster.

use std::{
    ops::Deref,
    sync::{Condvar, LazyLock, Mutex, PoisonError, RwLock},
};

use super::Cluster;

/// Never dropped: the lab removes itself when this process ends.
static COMMON: LazyLock<Cluster> = LazyLock::new(|| {
    let cluster = Cluster::launch(&[]);
    cluster.call(&["install_blixt"]);
    // New kinds can own objects only after half a minute, which passes under other tests this way.
    cluster.call(&["install_traffic"]);
    cluster.install_functions();
    cluster
});
static ACCESS: RwLock<()> = RwLock::new(());
static SHARED_TESTS: Semaphore = Semaphore::new(5);
/// For the labs that last for one test.
static PRIVATE_LABS: Semaphore = Semaphore::new(1);

struct Semaphore {
    free: Mutex<usize>,
    released: Condvar,
}

/// A place among those that run, until it is dropped.
pub struct Permit(&'static Semaphore);

impl Semaphore {
    const fn new(permits: usize) -> Self {
        Self { free: Mutex::new(permits), released: Condvar::new() }
    }

    fn acquire(&'static self) -> Permit {
        let free = self.free.lock().expect("nothing panics under the lock");
        let free = self.released.wait_while(free, |free| *free == 0);
        *free.expect("nothing panics under the lock") -= 1;
        Permit(self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *self.0.free.lock().expect("nothing panics under the lock") += 1;
        self.0.released.notify_one();
    }
}

/// Waits until the machine has room for one more lab, for a test that runs `up.sh` itself.
pub fn reserve_lab() -> Permit {
    PRIVATE_LABS.acquire()
}

/// The common cluster, with the locks that a test holds while it uses it.
pub struct ClusterGuard<Locks>(Locks);

impl<Locks> Deref for ClusterGuard<Locks> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &COMMON
    }
}

impl Cluster {
    /// The common cluster, beside other tests. Touch nothing but your own tenants.
    pub fn shared() -> ClusterGuard<impl Sized> {
        let permit = SHARED_TESTS.acquire();
        ClusterGuard((ACCESS.read().unwrap_or_else(PoisonError::into_inner), permit))
    }

    /// The common cluster, with no other test on it. Leave Blixt running at the end.
    pub fn exclusive() -> ClusterGuard<impl Sized> {
        ClusterGuard(ACCESS.write().unwrap_or_else(PoisonError::into_inner))
    }

    /// A cluster of the test's own, without Blixt. `options` are the variables of `up.sh`.
    /// It waits until the last such cluster has been dropped.
    pub fn start(options: &[(&str, &str)]) -> Self {
        let permit = reserve_lab();
        let mut cluster = Self::launch(options);
        cluster.permit = Some(permit);
        cluster
    }
}
