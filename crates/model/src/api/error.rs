//! Why a request was not carried out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::external::External;
use crate::slot_ranges::SlotRanges;
use crate::{ServiceName, SlotName, SlotNumber};

/// The body of every answer that is not 2xx.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub kind: ErrorKind,
    pub message: String,
    /// What to do about it.
    pub hint: Option<String>,
    /// What in the file is at fault, so that a client can point at the line.
    pub subject: Option<Subject>,
    /// The external secrets and configs that the stack needs and the daemon lacks.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub missing: Box<[External]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// Bad input or an impossible plan. Nothing changed.
    Refused,
    NotFound,
    /// The daemon is starting or stopping. The same request may be sent again.
    Unavailable,
    #[serde(other)]
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ErrorSubject")]
pub struct Subject {
    pub service: ServiceName,
    /// An index into the service's `ports`.
    pub port: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<CanaryPart>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CanaryPart {
    /// An index into its `checks`.
    Check(usize),
    PreviewPort,
}

impl ApiError {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), hint: None, subject: None, missing: Box::default() }
    }

    pub fn refused(message: impl ToString) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    pub fn no_such_slot(slot: &SlotName, known: impl IntoIterator<Item = SlotNumber>) -> Self {
        let error = Self::new(ErrorKind::NotFound, format!("{} has no slot {}", slot.service, slot.number));
        error.hint(
            SlotRanges::of(known).map_or("it has none".to_owned(), |all| format!("its slots are: {all}")),
        )
    }

    #[must_use]
    pub fn hint(self, hint: impl ToString) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    #[must_use]
    pub fn about(self, service: &ServiceName, port: Option<usize>) -> Self {
        Self { subject: Some(Subject { service: service.clone(), port, canary: None }), ..self }
    }

    #[must_use]
    pub fn about_canary(self, service: &ServiceName, part: CanaryPart) -> Self {
        Self { subject: Some(Subject { service: service.clone(), port: None, canary: Some(part) }), ..self }
    }
}
