//! Addresses that another host has, and nodes that cannot hear each other.
