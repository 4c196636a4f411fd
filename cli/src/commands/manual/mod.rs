//! `blixtctl apply`, `set` and `delete`: listeners that no Kubernetes object stands behind.

mod spec;

use std::{collections::BTreeMap, net::SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use blixt_proto::{model, v1};
use serde::Serialize;

pub(crate) use self::spec::Spec;
use super::{filter, records::Frontend};
use crate::{
    manifests::Sources,
    output::{Format, List, Record, text::Rows},
    reach::{Agent, Fleet, Options},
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

pub(super) async fn apply(sources: &Sources, reach: &Options, format: Format) -> Result<()> {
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
    set_all(listeners, reach, format).await
}

pub(super) async fn set(spec: Spec, reach: &Options, format: Format) -> Result<()> {
    set_all(vec![spec.encode()?], reach, format).await
}

async fn set_all(
    listeners: Vec<v1::ManualListener>,
    reach: &Options,
    format: Format,
) -> Result<()> {
    let fleet = Fleet::find(reach).await?;
    ensure!(
        fleet.len() == 1 || listeners.iter().all(|listener| !listener.announce),
        "only one node may announce an address: choose it with --node"
    );
    let frontends: Vec<_> =
        listeners.iter().filter_map(|it| it.listener.as_ref()?.frontend.clone()).collect();
    let request = v1::SetListenersRequest { listeners };
    change(&fleet, &frontends, "set", format, async |agent| {
        agent.client.set_listeners(request.clone()).await.map(drop)
    })
    .await
}

pub(super) async fn delete(args: DeleteArgs, reach: &Options, format: Format) -> Result<()> {
    let DeleteArgs { protocol, frontends } = args;
    let frontend = |address| model::Frontend { address, protocol }.into();
    let request =
        v1::DeleteListenersRequest { frontends: frontends.into_iter().map(frontend).collect() };
    change(&Fleet::find(reach).await?, &request.frontends, "deleted", format, async |agent| {
        agent.client.delete_listeners(request.clone()).await.map(drop)
    })
    .await
}

/// Makes a call on each agent, and lists what it changed.
async fn change(
    fleet: &Fleet,
    frontends: &[v1::Frontend],
    result: &'static str,
    format: Format,
    call: impl AsyncFn(&mut Agent) -> tonic::Result<()>,
) -> Result<()> {
    // Nothing is printed until every agent has been called, so a closed pipe stops no change.
    let mut nodes = Vec::new();
    let visit = fleet.visit(async |mut agent| {
        call(&mut agent).await?;
        nodes.push(agent.status.node);
        Ok(())
    });
    let failures = visit.await?;
    let print = || {
        let mut list = List::new(format);
        for node in &nodes {
            for frontend in frontends {
                list.push(&Change { node, frontend: Some(frontend.clone()).into(), result })?;
            }
        }
        list.finish()
    };
    let printed = if nodes.is_empty() && format == Format::Table { Ok(()) } else { print() };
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
