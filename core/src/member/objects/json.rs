//! Reading and editing objects as JSON, by JSON pointer; and the metadata that every kind has.
//!
//! Pointers are for writes, and for work on any JSON. Other well-known fields are read through [`typed`](super::typed).

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::selector::Labels;

pub trait Object {
    /// Null where there is nothing.
    fn at(&self, pointer: &str) -> &Value;
    /// Sets a field, making its parents if need be. Null removes it.
    fn put(&mut self, pointer: &str, value: impl Into<Value>);

    fn text(&self, pointer: &str) -> Option<&str> {
        self.at(pointer).as_str()
    }

    fn count(&self, pointer: &str) -> Option<u32> {
        self.at(pointer).as_u64().and_then(|count| count.try_into().ok())
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self, pointer: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(pointer).as_object().into_iter().flatten()
    }

    fn labels(&self, pointer: &str) -> Labels {
        self.entries(pointer).filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
    }

    fn name(&self) -> &str {
        self.text("/metadata/name").unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid").unwrap_or_default()
    }

    fn resource_version(&self) -> &str {
        self.text("/metadata/resourceVersion").unwrap_or_default()
    }

    fn generation(&self) -> Option<u64> {
        self.at("/metadata/generation").as_u64()
    }

    fn created(&self) -> Option<Timestamp> {
        self.text("/metadata/creationTimestamp")?.parse().ok()
    }

    fn is_owned_by(&self, uid: &str) -> bool {
        self.items("/metadata/ownerReferences").iter().any(|owner| owner["uid"] == uid)
    }

    /// The kind and the name of the owner that controls it.
    fn controller(&self) -> Option<(&str, &str)> {
        let owner = self.items("/metadata/ownerReferences").iter().find(|owner| owner["controller"] == true)?;
        Some((owner.text("/kind").unwrap_or_default(), owner.text("/name").unwrap_or_default()))
    }

    fn managed_fields(&self) -> &[Value] {
        self.items("/metadata/managedFields")
    }

    fn all_labels(&self) -> Labels {
        self.labels("/metadata/labels")
    }

    fn all_annotations(&self) -> Labels {
        self.labels("/metadata/annotations")
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.at("/metadata/labels")[key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.at("/metadata/annotations")[key].as_str()
    }

    fn annotate(&mut self, key: &str, value: impl Into<Value>) {
        self.put(&child("/metadata/annotations", key), value);
    }

    fn is_terminating(&self) -> bool {
        !self.at("/metadata/deletionTimestamp").is_null()
    }

    /// The condition of this type, if it is `True`.
    fn condition(&self, kind: &str) -> Option<&Value> {
        self.items("/status/conditions").iter().find(|it| it["type"] == kind && it["status"] == "True")
    }
}

impl Object for Value {
    fn at(&self, pointer: &str) -> &Value {
        // `Value::pointer` allocates for each step, to undo escapes and read indexes that few pointers have.
        let is_plain = pointer.bytes().all(|byte| byte == b'/' || byte.is_ascii_alphabetic());
        match pointer.strip_prefix('/').filter(|_| is_plain) {
            Some(keys) => keys.split('/').fold(self, |value, key| &value[key]),
            None => self.pointer(pointer).unwrap_or(&Value::Null),
        }
    }

    fn put(&mut self, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        let Some((parent, key)) = pointer.rsplit_once('/') else { return };
        let key = key.replace("~1", "/").replace("~0", "~");
        if !value.is_null() && self.at(parent).is_null() {
            self.put(parent, Map::new());
        }
        match self.pointer_mut(parent) {
            Some(Value::Object(fields)) if value.is_null() => drop(fields.remove(&key)),
            Some(Value::Object(fields)) => drop(fields.insert(key, value)),
            Some(Value::Array(items)) if !value.is_null() => {
                if let Some(item) = key.parse().ok().and_then(|index: usize| items.get_mut(index)) {
                    *item = value;
                }
            }
            // The manifest has the wrong shape here, which its dry run reports.
            _ => {}
        }
    }
}

pub fn child(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Whether a list with commas, as annotations hold them, has this word.
pub fn lists(words: Option<&str>, word: &str) -> bool {
    words.is_some_and(|words| words.split(',').any(|it| it.trim() == word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::samples;

    proptest! {
        #![proptest_config(samples::seeded())]

        #[test]
        fn a_put_at_any_pointer_lands_there_or_changes_nothing(
            before in samples::json(),
            pointer in "(/(spec|name|0|[~01/]{0,3}|.)){0,4}",
        ) {
            let mut after = before.clone();
            after.put(&pointer, "put");
            prop_assert!(after.at(&pointer) == "put" || after == before);
        }

        #[test]
        fn any_key_can_be_put_read_and_removed(key in "[~01/é]{0,6}") {
            let (mut object, pointer) = (Value::Object(Map::new()), child("/labels", &key));
            object.put(&pointer, 1);
            prop_assert!(object["labels"][&key] == 1 && *object.at(&pointer) == 1);
            object.put(&pointer, Value::Null);
            prop_assert_eq!(object.entries("/labels").count(), 0);
        }
    }
}
