//! The ways in which a piece of work can stop short, and what an API server's error means.

use jiff::Timestamp;

use crate::{
    id::ObjectId,
    outcome::{Cause, Failure, FailureReason, Wait, WaitReason},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interruption {
    Wait(Wait, Recheck),
    Fail(Failure),
    /// May pass if tried again. It becomes this failure if it lasts.
    Transient(Failure),
    /// The object is no longer the one that was inspected.
    Conflict(ObjectId),
}

/// When a wait is looked at again, besides whenever a watched object changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recheck {
    OnChange,
    At(Timestamp),
    /// No watch shows the end of it, so ask again, less and less often.
    Backoff,
}

impl Wait {
    pub fn until_change(self) -> Interruption {
        Interruption::Wait(self, Recheck::OnChange)
    }

    pub fn until(self, time: Timestamp) -> Interruption {
        Interruption::Wait(self, Recheck::At(time))
    }

    pub fn with_backoff(self) -> Interruption {
        Interruption::Wait(self, Recheck::Backoff)
    }
}

impl Interruption {
    /// What it means once a change has begun. An API server that is starting denies rights that it will soon grant.
    pub fn in_mid_change(self) -> Self {
        match self {
            Self::Fail(failure) if failure.reason == FailureReason::Forbidden => Self::Transient(failure),
            other => other,
        }
    }

    /// What a rollback has to say of an object that this keeps it from putting back. None if it should try again.
    pub fn as_left(&self) -> Option<String> {
        match self {
            Self::Fail(Cause { object, message, .. }) | Self::Wait(Cause { object, message, .. }, _) => {
                Some(format!("{object} ({message})"))
            }
            Self::Transient(_) | Self::Conflict(_) => None,
        }
    }

    /// How to report an interruption that the agent will simply try again.
    pub fn as_wait(&self) -> Wait {
        match self {
            Self::Wait(wait, _) => wait.clone(),
            Self::Fail(error) | Self::Transient(error) => {
                WaitReason::Unobserved.because(format!("trying again after: {}", error.message)).on(&error.object)
            }
            Self::Conflict(object) => {
                WaitReason::Progressing.because("it has changed, and is inspected again").on(object)
            }
        }
    }
}

impl From<Failure> for Interruption {
    fn from(failure: Failure) -> Self {
        Self::Fail(failure)
    }
}

/// A request that did not succeed. With code 0 no reply came, and a write may have landed all the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{object}: {message}")]
pub struct ApiError {
    pub object: String,
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub causes: Vec<ApiCause>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ApiCause {
    pub reason: String,
    pub field: String,
    pub message: String,
}

/// Validation messages can quote a whole object.
const LONGEST_MESSAGE: usize = 600;

impl ApiError {
    /// A proxy's 404 does not count: it says nothing of the object.
    pub fn is_not_found(&self) -> bool {
        self.code == 404 && self.reason == "NotFound"
    }

    pub fn lacks_namespace(&self) -> bool {
        self.is_not_found() && self.message.starts_with("namespaces ")
    }

    pub fn is_conflict(&self) -> bool {
        self.code == 409
    }

    /// Whether a dry-run create passed all the same. Validation and admission come before the clash of names; and
    /// quota, the last check of all, already counts what the object `replaces`.
    pub fn passes_dry_run(&self, replaces: bool) -> bool {
        self.is_conflict() || (replaces && self.code == 403 && self.message.contains("exceeded quota"))
    }

    pub fn is_invalid(&self) -> bool {
        self.refusal().is_some_and(|failure| failure.reason == FailureReason::InvalidSpec)
    }

    /// Whether the server has too much to do. A disruption budget and a webhook say "not now" with the same code.
    pub fn is_overloaded(&self) -> bool {
        self.code == 429 && !self.is_disruption_refused()
    }

    /// Webhooks that guard pods answer an eviction as budgets do, but name no cause.
    fn is_disruption_refused(&self) -> bool {
        let by_webhook =
            self.code == 429 && self.object.starts_with("Pod/") && self.message.contains("denied the request");
        by_webhook || self.has_cause("DisruptionBudget")
    }

    fn has_cause(&self, reason: &str) -> bool {
        self.causes.iter().any(|cause| cause.reason == reason)
    }

    /// What is wrong, if no retry will cure it. Kubernetes tells several of these apart only in words.
    fn refusal(&self) -> Option<Failure> {
        let says = |words| self.message.contains(words);
        let reason = match self.code {
            _ if says("denied the request") || says("ValidatingAdmissionPolicy") => FailureReason::AdmissionDenied,
            403 if says("not yet ready to handle request") => return None,
            403 if says("exceeded quota") || says("failed quota") => FailureReason::QuotaExceeded,
            403 if says("can be resized") => FailureReason::VolumeNotExpandable,
            403 if says("in API group") || says("attempting to grant RBAC") => FailureReason::Forbidden,
            403 => FailureReason::AdmissionDenied,
            400 | 405 | 413 | 415 | 422 => FailureReason::InvalidSpec,
            500 if says("failed to create typed patch object") || says("failed to convert new object") => {
                FailureReason::InvalidSpec
            }
            500 if says("more than one PodDisruptionBudget") => FailureReason::UnsafeChange,
            _ => return None,
        };
        // A cause on the whole of `spec` is the complaint about immutable fields, which is not what is wrong.
        let cause =
            self.causes.iter().filter(|cause| !cause.field.is_empty()).min_by_key(|cause| cause.field == "spec");
        let (field, message) = match cause {
            Some(cause) => (cause.field.as_str(), cause.message.as_str()),
            None => (self.field_in_message().unwrap_or_default(), self.message.as_str()),
        };
        let message = &message[..message.floor_char_boundary(LONGEST_MESSAGE)];
        Some(reason.because(message).on(&self.object).at(field))
    }

    fn field_in_message(&self) -> Option<&str> {
        if let Some((_, rest)) = self.message.split_once("unknown field \"") {
            return rest.split('"').next();
        }
        let (_, complaints) = self.message.split_once("failed to create typed patch object")?;
        Some(complaints.split_once(" .")?.1.split_once(": ")?.0)
    }
}

impl From<ApiError> for Interruption {
    fn from(error: ApiError) -> Self {
        let wait = |reason: WaitReason, message: &str| reason.because(message).on(&error.object).with_backoff();
        if error.is_disruption_refused() {
            wait(WaitReason::DisruptionBudget, error.causes.first().map_or(&error.message, |cause| &cause.message))
        } else if error.has_cause("NamespaceTerminating") {
            wait(WaitReason::Terminating, &error.message)
        } else if let Some(failure) = error.refusal() {
            Self::Fail(failure)
        } else {
            Self::Transient(FailureReason::ApiUnavailable.because(error.message).on(error.object))
        }
    }
}
