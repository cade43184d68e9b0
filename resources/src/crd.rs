//! The CustomResourceDefinitions, made from the types in core.

use ballast_core::spec::{
    ActionSpec, ActionStatus, BudgetSpec, BudgetStatus, ClusterSpec, ClusterStatus, LABEL_KEY_PATTERN,
    LABEL_VALUE_PATTERN, WorkloadSpec, WorkloadStatus,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Resource;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{FleetAction, FleetBudget, FleetCluster, FleetWorkload, GROUP, VERSION};

const RULES: &str = "x-kubernetes-validations";

/// A name, a type and a JSON path.
type Column = (&'static str, &'static str, &'static str);

pub fn crds() -> Vec<CustomResourceDefinition> {
    let workload = [
        ("Revision", "integer", ".status.revision"),
        ("Clusters", "integer", ".status.clusters.selected"),
        ("Ready", "integer", ".status.clusters.ready"),
        ("Failed", "integer", ".status.clusters.failed"),
        ("Status", "string", ".status.conditions[?(@.type==\"Ready\")].reason"),
    ];
    let cluster = [("Paused", "boolean", ".spec.paused"), ("Joined", "date", ".status.joinedAt")];
    let budget = [
        ("Per", "string", ".spec.per"),
        ("Concurrent", "string", ".spec.maxConcurrent"),
        ("Unavailable", "string", ".spec.maxUnavailable"),
        ("Domains", "integer", ".spec.maxDomains"),
        ("Stalled", "string", ".status.conditions[?(@.type==\"Stalled\")].status"),
    ];
    let action = [
        ("Workload", "string", ".spec.workload"),
        ("Action", "string", ".spec.action"),
        ("Result", "string", ".status.result"),
        ("By", "string", ".status.by"),
    ];
    let mut crds = [
        crd::<FleetWorkload, WorkloadSpec, WorkloadStatus>("Namespaced", "fw", &workload),
        crd::<FleetCluster, ClusterSpec, ClusterStatus>("Cluster", "fc", &cluster),
        crd::<FleetBudget, BudgetSpec, BudgetStatus>("Cluster", "fb", &budget),
        crd::<FleetAction, ActionSpec, ActionStatus>("Namespaced", "fa", &action),
    ];
    let root = "/spec/versions/0/schema/openAPIV3Schema";
    // Until the controller has written a status, kstatus must not take a new workload for a healthy one.
    crds[0].pointer_mut(root).expect("it was just made")["properties"]["status"]["default"] =
        json!({"observedGeneration": -1});
    // A server-side apply that takes the last field out of a map leaves null, which only a default turns back.
    for (crd, map) in [(0, "/properties/spec/properties/rollout"), (1, "/properties/spec"), (2, "/properties/spec")] {
        crds[crd].pointer_mut(&format!("{root}{map}")).expect("it was just made")["default"] = json!({});
    }
    crds.map(|crd| serde_json::from_value(crd).expect("it has the form of a CRD")).into()
}

fn crd<Kind: Resource<DynamicType = ()>, Spec: JsonSchema, Status: JsonSchema>(
    scope: &str,
    short_name: &str,
    columns: &[Column],
) -> Value {
    let (kind, plural, spec) = (Kind::kind(&()), Kind::plural(&()), schema::<Spec>());
    let age = ("Age", "date", ".metadata.creationTimestamp");
    let column = |(name, r#type, path): &Column| json!({"name": name, "type": r#type, "jsonPath": path});
    let mut root = json!({
        "type": "object",
        "description": spec["description"],
        "properties": {"metadata": {"type": "object"}, "spec": spec, "status": schema::<Status>()},
    });
    if kind != "FleetCluster" {
        root["required"] = json!(["spec"]);
    }
    if kind == "FleetCluster" || kind == "FleetWorkload" {
        // These names become the values of labels.
        root["properties"]["metadata"]["properties"] = json!({"name": {"type": "string", "maxLength": 63}});
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {
                "kind": kind,
                "plural": plural,
                "singular": kind.to_lowercase(),
                "shortNames": [short_name],
                "categories": ["ballast"],
            },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns.iter().chain([&age]).map(column).collect::<Value>(),
                "schema": {"openAPIV3Schema": root},
            }],
        },
    })
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// Rewrites JSON Schema into the subset that Kubernetes takes.
fn make_structural(schema: &mut Value) {
    let Some(node) = schema.as_object_mut() else { return };
    // Defaults stay out of stored objects, so that those match what is in Git.
    node.retain(|key, value| !matches!(key.as_str(), "title" | "default" | "format") || value == "date-time");
    if let Some(Value::Array(choices)) = node.remove("anyOf")
        && let Some(Value::Object(present)) = choices.into_iter().next()
    {
        for (key, value) in present {
            node.entry(key).or_insert(value);
        }
    }
    if let Some(Value::Array(types)) = node.get("type") {
        node.insert("type".into(), types[0].clone());
    }
    if let Some(Value::String(text)) = node.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    node.get_mut("items").into_iter().for_each(make_structural);
    let fields = node.get_mut("properties").and_then(Value::as_object_mut);
    fields.into_iter().flat_map(|fields| fields.values_mut()).for_each(make_structural);

    let strict = node.get("additionalProperties") == Some(&Value::Bool(false));
    if strict {
        node.remove("additionalProperties");
        refuse_unknown_fields(schema);
    }
    if schema["properties"].get("matchLabels").is_some() {
        constrain_selector(&mut schema["properties"]);
        // As Kubernetes' own selectors are. Otherwise a server-side apply would turn one that is emptied into null.
        schema["x-kubernetes-map-type"] = "atomic".into();
    }
    // The API server drops a null unless it is allowed, and to leave one of these out means "all". Once it is kept, the
    // rule against unknown fields counts it as one.
    for name in ["matchLabels", "matchExpressions", "clusters", "namespaces"] {
        if let Some(field) = schema.pointer_mut(&format!("/properties/{name}")).filter(|_| strict)
            && (field["type"] == "array" || name == "matchLabels")
        {
            field["nullable"] = true.into();
        }
    }
}

fn add_rule(schema: &mut Value, rule: &str, message: &str) {
    let earlier = schema[RULES].as_array().into_iter().flatten().cloned();
    schema[RULES] = earlier.chain([json!({"rule": rule, "message": message})]).collect();
}

/// Left to itself, the API server drops a misspelt field unless the client asks it not to, and `matchLabel` then
/// selects every cluster. So unknown fields are kept, and a rule refuses an object that has more fields than known
/// ones. Should one be stored all the same, the controller sees it and refuses the spec.
fn refuse_unknown_fields(schema: &mut Value) {
    let names: Vec<String> = schema["properties"].as_object().into_iter().flat_map(|it| it.keys().cloned()).collect();
    let known: Vec<_> = names.iter().map(|name| format!("(has(self.{name}) ? 1 : 0)")).collect();
    let rule = format!("size(dyn(self)) <= {}", known.join(" + "));
    add_rule(
        schema,
        &rule,
        &format!("has an unknown field, or one with no value; its fields are {}", names.join(", ")),
    );
    schema["x-kubernetes-preserve-unknown-fields"] = true.into();
}

fn constrain_selector(fields: &mut Value) {
    let value = json!({"type": "string", "pattern": LABEL_VALUE_PATTERN});
    fields["matchLabels"]["additionalProperties"] = value.clone();
    fields["matchLabels"]["additionalProperties"]["nullable"] = true.into();
    let rule = "self.all(key, type(self[key]) == string)";
    add_rule(&mut fields["matchLabels"], rule, "a label has no value; write \"\" if it is to be empty");
    fields["matchLabels"]["maxProperties"] = 32.into();
    let rule = format!("self.all(key, key.matches('{LABEL_KEY_PATTERN}'))");
    add_rule(&mut fields["matchLabels"], &rule, "each key must be a label's key, such as tier or example.com/tier");
    fields["matchExpressions"]["maxItems"] = 32.into();
    let requirement = &mut fields["matchExpressions"]["items"];
    requirement["properties"]["key"]["pattern"] = LABEL_KEY_PATTERN.into();
    requirement["properties"]["values"]["items"] = value;
    let rule = "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)";
    add_rule(requirement, rule, "values are needed for In and NotIn, and not allowed otherwise");
}
