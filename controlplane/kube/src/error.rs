//! Failed requests, in words for users.

use std::{error::Error, iter};

use kube::core::Status;

/// Why a request to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// The API server answered with an error.
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    /// The request did not get there, or the answer did not come or made no sense.
    #[error(transparent)]
    Failed(Box<kube::Error>),
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Failed(other.into()),
        }
    }
}

impl RequestError {
    /// Whether someone else changed or deleted the object first.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused(status) if status.is_conflict() || status.is_not_found())
    }
}

/// An error with all its causes, on one line.
pub fn describe(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in iter::successors(error.source(), |&error| error.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    // kube follows the API server's message with a dump of the whole answer.
    match api_status(error) {
        Some(status) => text.replace(&format!(" ({status:?})"), ""),
        None => text,
    }
}

/// Whether a write was based on a cache that had fallen behind.
pub(crate) fn is_conflict(error: &dyn Error) -> bool {
    api_status(error).is_some_and(|status| matches!(status.code, 404 | 409))
}

/// The API server's answer, if that is among the causes of `error`.
fn api_status(error: &dyn Error) -> Option<&Status> {
    let mut causes = iter::successors(error.source(), |&error| error.source());
    causes.find_map(|cause| cause.downcast_ref::<Box<Status>>()).map(Box::as_ref)
}
