use serde_json::Value;

use super::network::name_or_number;
use crate::{id::ObjectId, member::json::Object, quantity::Quantity, selector::Labels};

/// A pod, or a template of one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PodObject<'a>(pub &'a Value);

impl<'a> PodObject<'a> {
    pub fn labels(self) -> Labels {
        self.0.all_labels()
    }

    pub fn label(self, key: &str) -> Option<&'a str> {
        self.0.label(key)
    }

    pub fn spec(self) -> PodSpec<'a> {
        PodSpec(&self.0["spec"])
    }

    pub fn address(self) -> Option<&'a str> {
        self.0.text("/status/podIP")
    }

    pub fn is_ready(self) -> bool {
        self.0.condition("Ready").is_some()
    }

    pub fn is_running(self) -> bool {
        self.0.text("/status/phase") == Some("Running")
    }

    pub fn has_ended(self) -> bool {
        matches!(self.0.text("/status/phase"), Some("Succeeded" | "Failed"))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PodSpec<'a>(pub &'a Value);

impl<'a> PodSpec<'a> {
    pub fn containers(self) -> impl Iterator<Item = Container<'a>> {
        self.0.items("/containers").iter().map(Container)
    }

    pub fn init_containers(self) -> impl Iterator<Item = Container<'a>> {
        self.0.items("/initContainers").iter().map(Container)
    }

    pub fn volumes(self) -> impl Iterator<Item = Volume<'a>> {
        self.0.items("/volumes").iter().map(Volume)
    }

    pub fn service_account(self) -> Option<&'a str> {
        self.0.text("/serviceAccountName")
    }

    pub fn priority_class(self) -> Option<&'a str> {
        self.0.text("/priorityClassName")
    }

    pub fn has_deadline(self) -> bool {
        !self.0["activeDeadlineSeconds"].is_null()
    }

    /// Those of the pod as a whole.
    pub fn resources(self) -> Resources<'a> {
        Resources(&self.0["resources"])
    }

    pub fn overhead(self) -> impl Iterator<Item = (&'a String, Quantity)> {
        quantities(&self.0["overhead"])
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Container<'a>(pub &'a Value);

impl<'a> Container<'a> {
    pub fn name(self) -> Option<&'a str> {
        self.0.text("/name")
    }

    /// Of an init container: it runs on beside the others.
    pub fn is_sidecar(self) -> bool {
        self.0["restartPolicy"] == "Always"
    }

    /// Their names and their numbers, as a Service's `targetPort` would give them.
    pub fn ports(self) -> impl Iterator<Item = String> {
        self.0.items("/ports").iter().flat_map(|it| [&it["name"], &it["containerPort"]]).filter_map(name_or_number)
    }

    pub fn resources(self) -> Resources<'a> {
        Resources(&self.0["resources"])
    }

    /// Of file systems and of raw devices.
    pub fn mounts(self) -> impl Iterator<Item = VolumeMount<'a>> {
        self.0.items("/volumeMounts").iter().chain(self.0.items("/volumeDevices")).filter_map(|mount| {
            Some(VolumeMount {
                volume: mount.text("/name")?,
                path: mount.text("/mountPath").or(mount.text("/devicePath")).unwrap_or_default(),
                sub_path: mount.text("/subPath").or(mount.text("/subPathExpr")).unwrap_or_default(),
            })
        })
    }

    /// What its variables are read from.
    pub fn references(self) -> impl Iterator<Item = Reference<'a>> {
        let keys = self.0.items("/env").iter().map(|variable| &variable["valueFrom"]);
        let keys = keys.flat_map(|it| secret_or_map(&it["secretKeyRef"], &it["configMapKeyRef"]));
        let whole = self.0.items("/envFrom").iter().flat_map(|it| secret_or_map(&it["secretRef"], &it["configMapRef"]));
        keys.chain(whole)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct VolumeMount<'a> {
    pub volume: &'a str,
    pub path: &'a str,
    pub sub_path: &'a str,
}

#[derive(Clone, Copy, Debug)]
pub struct Volume<'a>(pub &'a Value);

impl<'a> Volume<'a> {
    pub fn name(self) -> Option<&'a str> {
        self.0.text("/name")
    }

    pub fn claim(self) -> Option<&'a str> {
        self.0.text("/persistentVolumeClaim/claimName")
    }

    /// Whether it is mounted by the Secrets Store CSI driver.
    pub fn is_from_secret_store(self) -> bool {
        self.0.text("/csi/volumeAttributes/secretProviderClass").is_some()
    }

    pub fn references(self) -> impl Iterator<Item = Reference<'a>> {
        let own = [
            Reference::new("Secret", &self.0["secret"], "secretName"),
            Reference::new("ConfigMap", &self.0["configMap"], "name"),
            Reference::new("PersistentVolumeClaim", &self.0["persistentVolumeClaim"], "claimName"),
        ];
        let projected = self.0.items("/projected/sources").iter();
        own.into_iter().flatten().chain(projected.flat_map(|it| secret_or_map(&it["secret"], &it["configMap"])))
    }
}

/// A pod's mention of a Secret, a ConfigMap or a claim.
#[derive(Clone, Debug)]
pub struct Reference<'a> {
    pub object: ObjectId,
    source: &'a Value,
}

impl<'a> Reference<'a> {
    fn new(kind: &str, source: &'a Value, name_field: &str) -> Option<Self> {
        Some(Self { object: ObjectId::core(kind, source[name_field].as_str()?), source })
    }

    pub fn is_optional(&self) -> bool {
        self.source["optional"] == true
    }

    /// Those that it asks for by name.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.source.items("/items").iter().chain([self.source]).filter_map(|item| item.text("/key"))
    }
}

fn secret_or_map<'a>(secret: &'a Value, map: &'a Value) -> impl Iterator<Item = Reference<'a>> {
    Reference::new("Secret", secret, "name").into_iter().chain(Reference::new("ConfigMap", map, "name"))
}

#[derive(Clone, Copy, Debug)]
pub struct Resources<'a>(&'a Value);

impl<'a> Resources<'a> {
    pub fn requests(self) -> impl Iterator<Item = (&'a String, Quantity)> {
        quantities(&self.0["requests"])
    }

    pub fn limits(self) -> impl Iterator<Item = (&'a String, Quantity)> {
        quantities(&self.0["limits"])
    }

    pub fn has_request(self, resource: &str) -> bool {
        !self.0["requests"][resource].is_null()
    }
}

fn quantities(map: &Value) -> impl Iterator<Item = (&String, Quantity)> {
    map.as_object().into_iter().flatten().filter_map(|(name, amount)| Some((name, Quantity::from_json(amount)?)))
}
