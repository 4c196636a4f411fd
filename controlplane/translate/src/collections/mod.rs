//! Collections that are small where most entries are.

mod flat_map;
mod index;

pub(crate) use self::{flat_map::FlatMap, index::Index};
