//! Stores the ledger in one ConfigMap, by compare-and-swap. That write is what fences a deposed leader.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use ballast_core::fleet::Ledger;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{Api, Client, ResourceExt, api::PostParams, core::ObjectMeta};

use crate::api;

const NAME: &str = "ballast-ledger";
const FORMAT: &str = "1";
const CONTENT: &str = "ledger.json.gz";

pub struct Store {
    api: Api<ConfigMap>,
    /// Names this term, so that it knows its own writes when their replies are lost.
    writer: String,
    version: Option<String>,
    /// Of the ConfigMap. It is stored in it too, so that a copy shows.
    uid: Option<String>,
    /// The epoch of this term's last confirmed write.
    epoch: u64,
}

fn field<'a>(stored: &'a ConfigMap, name: &str) -> &'a str {
    stored.data.as_ref().and_then(|data| data.get(name)).map_or("", String::as_str)
}

pub fn decode(stored: &ConfigMap) -> Result<Ledger> {
    let format = field(stored, "format");
    ensure!(format == FORMAT, "it has format {format:?}, and this version reads {FORMAT:?}");
    let packed = stored.binary_data.as_ref().and_then(|data| data.get(CONTENT)).context("it is empty")?;
    Ok(serde_json::from_str(&std::io::read_to_string(GzDecoder::new(&packed.0[..]))?)?)
}

/// Whether something other than a leader put it there, as a restore from a backup does.
fn is_restored(stored: &ConfigMap) -> bool {
    let copied = !["", stored.metadata.uid.as_deref().unwrap_or_default()].contains(&field(stored, "uid"));
    let mut others = stored.managed_fields().iter().filter(|it| it.manager.as_deref() != Some(api::NAME));
    copied
        || others.any(|it| {
            it.fields_v1.as_ref().is_some_and(|fields| fields.0["f:binaryData"].get(format!("f:{CONTENT}")).is_some())
        })
}

impl Store {
    pub async fn open(client: &Client, namespace: &str) -> Result<(Self, Option<Ledger>)> {
        let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        let stored = api::persist("read the ledger", || api::call(api.get_opt(NAME))).await;
        let mut ledger = stored.as_ref().map(decode).transpose().with_context(|| {
            format!("cannot read the ConfigMap {namespace}/{NAME}; if it is damaged, delete it and it is rebuilt")
        })?;
        if let Some(ledger) = ledger.as_mut().filter(|_| stored.as_ref().is_some_and(is_restored)) {
            tracing::warn!("the ledger seems to have been restored, so a silent cluster counts as holding a permit");
            ledger.doubt();
        }
        let (version, uid) = stored.map(|it| (it.metadata.resource_version, it.metadata.uid)).unwrap_or_default();
        Ok((Self { api, writer: format!("{:016x}", rand::random::<u64>()), version, uid, epoch: 0 }, ledger))
    }

    /// Tries until the ledger is stored, and gives its size. Fails only if another leader has taken over.
    pub async fn write(&mut self, ledger: &Ledger) -> Result<usize> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::new(3));
        std::io::Write::write_all(&mut packer, &serde_json::to_vec(ledger)?)?;
        let packed = packer.finish()?;
        let size = packed.len();
        let data = [("format", FORMAT.into()), ("epoch", ledger.epoch.to_string()), ("writer", self.writer.clone())];
        let mut object = ConfigMap {
            metadata: ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() },
            data: Some(data.map(|(key, value)| (key.into(), value)).into()),
            binary_data: Some(BTreeMap::from([(CONTENT.into(), ByteString(packed))])),
            immutable: None,
        };

        let params = PostParams { field_manager: Some(api::NAME.into()), ..PostParams::default() };
        let mut delays = api::delays();
        loop {
            object.data.get_or_insert_default().insert("uid".into(), self.uid.clone().unwrap_or_default());
            object.metadata.resource_version.clone_from(&self.version);
            let written = match self.version {
                Some(_) => api::call(self.api.replace(NAME, &params, &object)).await,
                None => api::call(self.api.create(&params, &object)).await,
            };
            let error = match written {
                Ok(stored) => {
                    self.version = stored.metadata.resource_version;
                    self.uid = stored.metadata.uid;
                    self.epoch = ledger.epoch;
                    return Ok(size);
                }
                Err(error) => error,
            };
            // Short of a later leader's, what is in memory is better than whatever is there: this term's own write,
            // an old backup, or nothing.
            let stored = api::persist("read the ledger", || api::call(self.api.get_opt(NAME))).await;
            if let Some(stored) = stored.as_ref().filter(|stored| field(stored, "writer") != self.writer)
                && stored.metadata.resource_version != self.version
                && !field(stored, "epoch").parse().is_ok_and(|epoch: u64| epoch < self.epoch)
            {
                bail!("another leader has written the ledger");
            }
            (self.version, self.uid) =
                stored.map(|it| (it.metadata.resource_version, it.metadata.uid)).unwrap_or_default();
            tracing::warn!("cannot write the ledger yet: {}", api::describe(&error));
            tokio::time::sleep(delays.next().unwrap_or_default()).await;
        }
    }
}
