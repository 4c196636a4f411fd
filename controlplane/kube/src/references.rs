//! The ConfigMaps and Secrets that objects refer to.
//!
//! Of ConfigMaps and Secrets only names and versions are kept. Their data is read when it is needed.

use std::collections::BTreeMap;

use derive_more::Display;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use serde::de::IgnoredAny;

use crate::{Cache, Context, Watch};

/// A ConfigMap or Secret in the namespace of the object that refers to it. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum Reference {
    /// The ConfigMap of this name.
    #[display("ConfigMap/{_0}")]
    ConfigMap(String),
    /// The Secret of this name.
    #[display("Secret/{_0}")]
    Secret(String),
}

/// What a ConfigMap or Secret holds. It is not `Debug`, so that it stays out of logs.
pub struct Data(pub BTreeMap<String, Vec<u8>>);

/// Watches all ConfigMaps and Secrets for [`Controller::refers`](crate::Controller::refers).
#[derive(Clone)]
pub struct References {
    pub(crate) client: Client,
    pub(crate) config_maps: Cache<IgnoredAny>,
    pub(crate) secrets: Cache<IgnoredAny>,
}

impl References {
    /// Starts the watches.
    pub fn watch(context: &Context) -> Self {
        Self {
            client: context.client.clone(),
            config_maps: Watch::of::<ConfigMap>(context).metadata_only().cache(),
            secrets: Watch::of::<Secret>(context).metadata_only().cache(),
        }
    }

    /// Asks the API server for an object's data, if the object exists.
    pub async fn read(&self, namespace: &str, reference: &Reference) -> kube::Result<Option<Data>> {
        // A name that was never seen may not even be one, and so must not become part of a URL.
        let data = match reference {
            Reference::ConfigMap(name) if self.config_maps.get(namespace, name).is_some() => {
                let api = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
                api.get_opt(name).await?.map(|found| {
                    let text = found.data.into_iter().flatten().map(|(key, it)| (key, it.into()));
                    let binary = found.binary_data.into_iter().flatten();
                    text.chain(binary.map(|(key, it)| (key, it.0))).collect()
                })
            }
            Reference::Secret(name) if self.secrets.get(namespace, name).is_some() => {
                let api = Api::<Secret>::namespaced(self.client.clone(), namespace);
                api.get_opt(name).await?.map(|found| {
                    found.data.into_iter().flatten().map(|(key, it)| (key, it.0)).collect()
                })
            }
            _ => None,
        };
        Ok(data.map(Data))
    }
}
