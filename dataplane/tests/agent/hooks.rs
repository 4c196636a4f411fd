//! Sharing a device's hooks with other programs.
