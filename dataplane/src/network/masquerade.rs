//! The nftables rule that gives Nat flows to local pods the node's address.
