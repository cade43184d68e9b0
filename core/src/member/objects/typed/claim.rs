use serde_json::Value;

use crate::{id::ObjectId, member::json::Object, quantity::Quantity};

/// A PersistentVolumeClaim, or a template of one.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a>(pub &'a Value);

impl<'a> Claim<'a> {
    pub const REQUESTED_SIZE: &'static str = "/spec/resources/requests/storage";
    pub const CLASS: &'static str = "/spec/storageClassName";
    pub const ATTRIBUTES_CLASS: &'static str = "/spec/volumeAttributesClassName";
    pub const VOLUME_MODE: &'static str = "/spec/volumeMode";
    pub const ACCESS_MODES: &'static str = "/spec/accessModes";

    pub fn name(self) -> &'a str {
        self.0.name()
    }

    pub fn id(self) -> ObjectId {
        ObjectId::core("PersistentVolumeClaim", self.name())
    }

    pub fn class(self) -> Option<&'a str> {
        self.0.text(Self::CLASS)
    }

    pub fn volume_mode(self) -> &'a str {
        self.0.text(Self::VOLUME_MODE).unwrap_or("Filesystem")
    }

    pub fn requested_size(self) -> Quantity {
        Quantity::from_json(self.written_size()).unwrap_or_default()
    }

    /// The requested size, in the object's own spelling.
    pub fn written_size(self) -> &'a Value {
        self.0.at(Self::REQUESTED_SIZE)
    }

    pub fn capacity(self) -> Quantity {
        Quantity::from_json(self.0.at("/status/capacity/storage")).unwrap_or_default()
    }

    pub fn is_bound(self) -> bool {
        self.0.text("/status/phase") == Some("Bound")
    }

    pub fn is_pending(self) -> bool {
        self.0.text("/status/phase") == Some("Pending")
    }

    /// The size that `resize_status` is about.
    pub fn allocated_size(self) -> Option<Quantity> {
        Quantity::from_json(self.0.at("/status/allocatedResources/storage"))
    }

    pub fn resize_status(self) -> Option<&'a str> {
        self.0.text("/status/allocatedResourceStatuses/storage")
    }

    /// In the driver's words.
    pub fn resize_error(self) -> Option<&'a str> {
        let error = self.0.condition("ControllerResizeError").or_else(|| self.0.condition("NodeResizeError"));
        error?.text("/message")
    }

    /// The volume has grown, and its file system has not.
    pub fn awaits_file_system(self) -> bool {
        self.0.condition("FileSystemResizePending").is_some()
    }

    pub fn awaits_file_system_since(self) -> Option<jiff::Timestamp> {
        self.0.condition("FileSystemResizePending")?.text("/lastTransitionTime")?.parse().ok()
    }
}
