//! VLANs, bonds and IP tunnels, which not every kernel has. `make test-vm` runs these on one that does.

mod bonds;
mod setup;
mod tunnels;
mod vlans;
