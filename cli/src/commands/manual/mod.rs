//! `blixtctl apply`, `set` and `delete`: listeners that no Kubernetes object stands behind.

mod spec;

use std::{collections::BTreeMap, net::SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use blixt_proto::{model, v1};
use serde::Serialize;

pub(crate) use self::spec::Spec;
use super::{filter, records::Frontend};
use crate::{
    connect::{Agent, Agents, Options},
    manifests::Sources,
    output::{Format, List, Record, text::Rows},
};

#[derive(Debug, clap::Args)]
pub(crate) struct DeleteArgs {
    /// tcp or udp.
    #[arg(value_parser = filter::protocol)]
    protocol: model::Protocol,
    /// What clients connect to, as IP:PORT.
    #[arg(value_name = "ADDRESS", required = true, value_parser = filter::socket)]
    frontends: Vec<SocketAddr>,
}

pub(super) async fn apply(sources: &Sources, options: &Options, format: Format) -> Result<()> {
    let mut places = BTreeMap::new();
    let mut listeners = Vec::new();
    for document in sources.read()? {
        let place = &document.place;
        ensure!(
            document.value.get("apiVersion").is_none(),
            "{place}: this is a Kubernetes object, and `apply` takes manual listeners: use kubectl"
        );
        let spec: Spec = document.decode()?;
        if let Some(first) = places.insert(spec.frontend(), place.clone()) {
            bail!("{place}: {} is already given at {first}", spec.frontend());
        }
        listeners.push(spec.encode().with_context(|| place.clone())?);
    }
    set_all(listeners, options, format).await
}

pub(super) async fn set(spec: Spec, options: &Options, format: Format) -> Result<()> {
    set_all(vec![spec.encode()?], options, format).await
}

async fn set_all(
    listeners: Vec<v1::ManualListener>,
    options: &Options,
    format: Format,
) -> Result<()> {
    let agents = Agents::find(options).await?;
    ensure!(
        agents.len() == 1 || listeners.iter().all(|listener| !listener.announce),
        "only one node may announce an address: choose it with --node"
    );
    let frontends: Vec<_> =
        listeners.iter().filter_map(|it| it.listener.as_ref()?.frontend.clone()).collect();
    let request = v1::SetListenersRequest { listeners };
    change(&agents, &frontends, "set", format, async |agent| {
        agent.client.set_listeners(request.clone()).await.map(drop)
    })
    .await
}

pub(super) async fn delete(args: DeleteArgs, options: &Options, format: Format) -> Result<()> {
    let DeleteArgs { protocol, frontends } = args;
    let frontend = |address| model::Frontend { address, protocol }.into();
    let request =
        v1::DeleteListenersRequest { frontends: frontends.into_iter().map(frontend).collect() };
    change(&Agents::find(options).await?, &request.frontends, "deleted", format, async |agent| {
        agent.client.delete_listeners(request.clone()).await.map(drop)
    })
    .await
}

/// Makes a call on each agent, and lists what it changed.
async fn change(
    agents: &Agents,
    frontends: &[v1::Frontend],
    result: &'static str,
    format: Format,
    call: impl AsyncFn(&mut Agent) -> tonic::Result<()>,
) -> Result<()> {
    // Nothing is printed until every agent has been called, so a closed pipe stops no change.
    let mut nodes = Vec::new();
    let results = agents.for_each(async |mut agent| {
        call(&mut agent).await?;
        nodes.push(agent.status.node);
        Ok(())
    });
    let failures = results.await?;
    let mut changes = Vec::new();
    for node in &nodes {
        let change = |it: &v1::Frontend| Change { node, frontend: Some(it.clone()).into(), result };
        changes.extend(frontends.iter().map(change));
    }
    let is_silent = nodes.is_empty() && format == Format::Table;
    let printed = if is_silent { Ok(()) } else { List::print(format, &changes) };
    failures.check()?;
    Ok(printed?)
}

#[derive(Serialize)]
struct Change<'a> {
    node: &'a str,
    #[serde(flatten)]
    frontend: Frontend,
    result: &'static str,
}

impl Record for Change<'_> {
    const HEADER: &'static [&'static str] = &["NODE", "PROTO", "FRONTEND", "RESULT"];

    fn write(&self, rows: &mut Rows) {
        rows.row(&[self.node, self.frontend.protocol, &self.frontend.address, self.result]);
    }
}
