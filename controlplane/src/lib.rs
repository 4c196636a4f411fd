//! Blixt.
