//! Exactly one host answers for an address.
