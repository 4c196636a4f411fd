//! Sets how the programs are linked.

fn main() {
    // By default the linker makes even a three-byte fill a call to a loop. That is slow, and on
    // Linux 6.1 each call costs 32 of a program's 512 bytes of stack.
    println!("cargo::rustc-link-arg-bins=--disable-expand-memcpy-in-order");
    println!("cargo::rerun-if-changed=build.rs");
}
