//! Blixt.
fn main() {}
