//! Network namespaces.

use std::{
    fs::File,
    os::fd::AsRawFd,
    panic,
    path::{Path, PathBuf},
    process::{self, Command},
    sync::Arc,
    thread,
};

use nix::sched::{CloneFlags, setns, unshare};

/// A network namespace. A new one has no name, so it ends with its last user, however that ends.
#[derive(Clone, Debug)]
pub struct Namespace(Arc<File>);

impl Namespace {
    /// Makes a namespace that has only its loopback device.
    pub fn create() -> Self {
        let namespace = on_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).expect("making a network namespace needs root");
            Self::open("/proc/thread-self/ns/net")
        });
        namespace.sh("ip link set lo up");
        namespace
    }

    /// Opens an existing namespace, such as `/proc/PID/ns/net`.
    pub fn open(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let file = File::open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        Self(Arc::new(file))
    }

    /// A path by which other processes can name it, as in `ip link set DEVICE netns PATH`.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd()).into()
    }

    /// Runs `work` inside. The sockets, threads and processes that it makes stay there.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET).expect("entering a namespace needs root");
            work()
        })
    }

    /// Runs a shell script inside and returns its output. Panics if any command in it fails.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.run(|| Command::new("sh").args(["-ec", script]).output());
        let output = output.expect("sh starts");
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

/// A namespace belongs to a thread, so each visit takes a thread of its own.
fn on_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|it| panic::resume_unwind(it))
}
