//! Generates the gRPC code. protox compiles the schemas, so no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const SCHEMAS: &[&str] = &[
    "blixt/v1/dataplane.proto",
    "blixt/v1/debug.proto",
    "blixt/v1/handover.proto",
    "backends/backends.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=blixt");
    println!("cargo:rerun-if-changed=backends");
    let descriptors = protox::compile(SCHEMAS, ["."])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure().compile_fds(descriptors)?;
    Ok(())
}
