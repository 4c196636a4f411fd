//! Builds the kernel programs, which the agent embeds.

use std::env;

use aya_build::{Package, Toolchain};

fn main() -> aya_build::Result<()> {
    // The BPF target ships no `core`, and building it is a nightly feature. This allows that on the
    // stable compiler, for the programs' own build alone.
    #[expect(unsafe_code, reason = "the only way to reach the cargo that aya-build starts")]
    // SAFETY: the build script has no other thread yet.
    unsafe {
        env::set_var("RUSTC_BOOTSTRAP", "1");
    }
    // The one that the set-up has prepared, also when `cargo install` runs another outside the checkout.
    let pinned = include_str!("../rust-toolchain.toml").split('"').nth(1);
    let toolchain = pinned.expect("the file names a channel");
    let programs = Package {
        name: "blixt-ebpf",
        root_dir: "../ebpf",
        features: &["programs"],
        ..Package::default()
    };
    aya_build::build_ebpf([programs], Toolchain::Custom(toolchain))
}
