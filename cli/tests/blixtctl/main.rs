//! The `blixtctl` binary, against a real agent. The cluster's tests cover exec.

#![cfg(test)]

mod access;
mod explain;
mod fixture;
mod grpcurl;
mod inspect;
mod manual;
#[path = "../support/mod.rs"]
mod support;

use support::{Outcome, has_row, run};
