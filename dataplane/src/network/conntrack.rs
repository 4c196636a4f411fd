//! The kernel's connection tracking table.
