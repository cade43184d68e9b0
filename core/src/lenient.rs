//! Reading what an API server has stored. It takes times up to the end of the year 9999, which is later than ours go,
//! and anyone who may write one object can put such a time in it.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

/// Reads an object. A time in its metadata or status that is out of range reads as long ago, as a missing one does.
pub fn from_str<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(json).or_else(|_| {
        let mut object: Value = serde_json::from_str(json)?;
        for part in ["/metadata/managedFields", "/status"] {
            object.pointer_mut(part).into_iter().for_each(reset_times);
        }
        serde_json::from_str(&object.to_string())
    })
}

/// For `deserialize_with`, on an object's metadata or status. What else cannot be read there is left out, a field at a
/// time, if the type can do without it.
pub fn part<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    let json = Box::<RawValue>::deserialize(deserializer)?;
    serde_json::from_str(json.get()).or_else(|_| salvage(json.get())).map_err(serde::de::Error::custom)
}

fn salvage<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    let mut part: Value = serde_json::from_str(json)?;
    reset_times(&mut part);
    loop {
        let error = match serde_path_to_error::deserialize(&part) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let field = error.path().iter().next().map(ToString::to_string);
        if field.and_then(|field| part.as_object_mut()?.remove(&field)).is_none() {
            return Err(error.into_inner());
        }
    }
}

fn reset_times(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(reset_times),
        Value::Object(fields) => fields.values_mut().for_each(reset_times),
        Value::String(text) if looks_like_time(text) && text.parse::<Timestamp>().is_err() => {
            *text = Timestamp::UNIX_EPOCH.to_string();
        }
        Value::String(_) | Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn looks_like_time(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T' | b't', _, _, b':', ..])
        && !text.contains(' ')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{samples, spec::WorkloadStatus};

    proptest! {
        #![proptest_config(samples::seeded())]

        #[test]
        fn any_status_is_read_and_keeps_its_sound_fields(
            time in "(0000|2027|9999)-(01|12)-(01|31)[Tt]23:59:59(Z|[+-][029]3:00)",
            counts in samples::json(),
        ) {
            let status = json!({"revision": 7, "conditions": [{"lastTransitionTime": time}], "clusters": counts});
            let read: WorkloadStatus = part(&mut serde_json::Deserializer::from_str(&status.to_string())).unwrap();
            prop_assert_eq!((read.revision, read.conditions.len()), (7, 1));
        }
    }
}
