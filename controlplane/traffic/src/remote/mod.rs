//! The registered clusters. A [`Connection`] starts and stops as its Secret comes, changes and goes.

mod connection;
mod kubeconfig;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use blixt_api::{Event, Reason, names::KUBECONFIG_SECRET_TYPE};
use blixt_kube::{Context, Watch, WatchEvent, lock};
use blixt_translate::store::ClusterName;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use kube::{Client, Resource};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, timeout},
};

use self::{
    connection::{Connection, Starting},
    kubeconfig::{Registration, WITHDRAW_AFTER},
};
use crate::input::{Message, Messages};

/// How long a new leader waits for the lists of clusters that do answer. To publish without their
/// endpoints would end every connection to them.
const FIRST_LISTS: Duration = Duration::from_secs(30);

/// The clients of this cluster, and of the registered ones that answer.
#[derive(Clone)]
pub(crate) struct Clients(Arc<Mutex<BTreeMap<ClusterName, Client>>>);

impl Clients {
    pub(crate) fn new(local: Client) -> Self {
        Self(Arc::new(Mutex::new([(ClusterName::LOCAL, local)].into())))
    }

    pub(crate) fn get(&self, cluster: &ClusterName) -> Option<Client> {
        lock(&self.0).get(cluster).cloned()
    }
}

pub(crate) struct Registry {
    context: Context,
    messages: Messages,
    clients: Clients,
    clusters: BTreeMap<ClusterName, Registered>,
}

struct Registered {
    registration: Registration,
    task: JoinSet<()>,
    silent_since: watch::Receiver<Option<Instant>>,
}

impl Registry {
    pub(crate) fn new(context: &Context, messages: Messages, clients: Clients) -> Self {
        Self { context: context.clone(), messages, clients, clusters: BTreeMap::new() }
    }

    /// Follows the Secrets in `namespace`.
    pub(crate) async fn run(mut self, namespace: &str) {
        let (starting, mut started) = mpsc::channel(1);
        let (mut starting, messages) = (Some(starting), self.messages.clone());
        let announce = async move {
            timeout(FIRST_LISTS, started.recv()).await.ok();
            messages.send(Message::ClustersListed).await.ok();
        };

        let secrets = Watch::of::<Secret>(&self.context).within(namespace).optional();
        let mut events =
            secrets.fields(&format!("type={KUBECONFIG_SECRET_TYPE}")).events(|object| {
                let secret: Secret = object.try_parse().ok()?;
                Some((secret.object_ref(&()), Registration::of(secret)))
            });
        let follow = async {
            while let Some(event) = events.next().await {
                match event {
                    WatchEvent::Unavailable { .. } => {
                        self.replace_all(Vec::new(), starting.take()).await;
                    }
                    WatchEvent::Listed(all) => self.replace_all(all, starting.take()).await,
                    WatchEvent::Applied((secret, new)) => self.register(secret, new, None).await,
                    WatchEvent::Deleted((_, gone)) => self.deregister(gone.cluster).await,
                }
            }
        };
        tokio::join!(announce, follow);
    }

    async fn replace_all(&mut self, all: Vec<(ObjectReference, Registration)>, starting: Starting) {
        let mut gone: Vec<_> = self.clusters.keys().cloned().collect();
        gone.retain(|cluster| all.iter().all(|(_, it)| it.cluster != *cluster));
        for cluster in gone {
            self.deregister(cluster).await;
        }
        for (secret, registration) in all {
            self.register(secret, registration, starting.clone()).await;
        }
    }

    /// The objects from before an edit stay until the new credentials have listed theirs, so a
    /// rotation cuts no connection.
    async fn register(&mut self, secret: ObjectReference, new: Registration, starting: Starting) {
        let cluster = new.cluster.clone();
        if self.clusters.get(&cluster).is_some_and(|known| known.registration == new) {
            return;
        }
        let was_registered = self.clusters.contains_key(&cluster);
        // A dead cluster's time runs on, however often its credentials are rotated.
        let since = self.stop(&cluster).await.unwrap_or_else(Instant::now);
        let (silent_since, silence) = watch::channel(Some(since));
        if let Some(namespaces) = new.namespaces() {
            self.messages.send(Message::Restricted(cluster.clone(), namespaces)).await.ok();
        }
        let withdraw_after = new.withdraw_after().unwrap_or_else(|error| {
            let message = error.to_string();
            self.context.events.publish(secret.clone(), Event::warning(Reason::Invalid, message));
            WITHDRAW_AFTER
        });
        let client = new.client();
        if !was_registered || client.is_err() {
            self.messages.send(Message::no_endpoints(&cluster)).await.ok();
        }

        let mut task = JoinSet::new();
        match client {
            Ok(client) => {
                let connection = Connection {
                    context: self.context.for_cluster(client),
                    cluster: cluster.clone(),
                    namespaces: new.namespaces(),
                    messages: self.messages.clone(),
                    clients: self.clients.clone(),
                    secret,
                    withdraw_after,
                    silent_since,
                };
                task.spawn(connection.run(starting));
            }
            Err(refusal) => {
                let message = format!("Blixt refuses this Secret: {refusal}");
                self.context
                    .events
                    .publish(secret, Event::warning(Reason::KubeconfigRefused, message));
            }
        }
        self.clusters
            .insert(cluster, Registered { registration: new, task, silent_since: silence });
    }

    async fn deregister(&mut self, cluster: ClusterName) {
        self.stop(&cluster).await;
        tracing::info!(%cluster, "the cluster is no longer registered");
        self.messages.send(Message::Deregistered(cluster)).await.ok();
    }

    /// Nothing more is heard from the cluster after this. Returns since when it has been silent, if
    /// it was being followed and is.
    async fn stop(&mut self, cluster: &ClusterName) -> Option<Instant> {
        let Registered { mut task, silent_since, .. } = self.clusters.remove(cluster)?;
        let was_followed = !task.is_empty();
        task.shutdown().await;
        lock(&self.clients.0).remove(cluster);
        silent_since.borrow().filter(|_| was_followed)
    }
}
