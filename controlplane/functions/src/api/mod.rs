//! The kinds of `compute.functionmesh.io/v1alpha1`. The CRDs under `deploy/functions` are generated
//! from these types, so their comments are what `kubectl explain` shows.
//!
//! As in the Go clients that write these objects, an empty string is one that is not set.

mod common;
mod kinds;
mod messaging;

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub(crate) use self::{common::*, kinds::*, messaging::*};

/// A free-form object, or one of Kubernetes' own types, which the API server checks in the workload.
pub(crate) type Opaque = Map<String, Value>;
pub(crate) type Strings = BTreeMap<String, String>;
