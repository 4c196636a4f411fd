//! The original Blixt's `backends` service, over manual listeners.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use blixt_proto::{
    Invalid,
    backends::{
        Confirmation, InterfaceIndexConfirmation, PodIp, Targets, Vip, backends_server::Backends,
    },
    model::{Frontend, Listener, Protocol},
    v1,
};
use tonic::{Request, Response, Status};

use super::debug::required;
use crate::{handles::Handles, netlink::Route, programmer::Programmer};

/// The original's limit.
const MAX_TARGETS: usize = 128;
const LOOPBACK_IFINDEX: u32 = 1;

pub(super) struct Service(pub(super) Arc<Handles>);

#[tonic::async_trait]
impl Backends for Service {
    async fn get_interface_index(
        &self,
        request: Request<PodIp>,
    ) -> Result<Response<InterfaceIndexConfirmation>, Status> {
        let address = Ipv4Addr::from(request.into_inner().ip);
        let route =
            self.0.programmer.run(move |it| it.interfaces.netlink.route_to(address.into())).await?;
        let ifindex = match route {
            Some(Route::Device { ifindex, .. }) => ifindex,
            Some(Route::Local) => LOOPBACK_IFINDEX,
            None => return Err(Status::not_found(format!("this node has no route to {address}"))),
        };
        Ok(Response::new(InterfaceIndexConfirmation { ifindex }))
    }

    async fn update(&self, request: Request<Targets>) -> Result<Response<Confirmation>, Status> {
        let Targets { vip, targets } = request.into_inner();
        let frontends = frontends(required("vip", vip)?)?;
        Invalid::check_limit("targets", targets.len(), MAX_TARGETS)?;
        let mut group =
            v1::BackendGroup { name: "targets".into(), weight: 1, endpoints: Vec::new() };
        for target in &targets {
            let address = socket(target.daddr, target.dport)?.to_string();
            group.endpoints.push(v1::Endpoint { address, ..v1::Endpoint::default() });
        }
        let mut listeners = Vec::new();
        for frontend in frontends {
            let (frontend, groups) = (Some(frontend.into()), vec![group.clone()]);
            let listener = v1::Listener { frontend, groups, ..v1::Listener::default() };
            listeners.push((Listener::try_from(listener)?, false));
        }
        self.0.programmer.call(async |it| it.set_manual(listeners).await).await?;
        Ok(confirm(frontends[0], &format!("was updated with {} backends", targets.len())))
    }

    async fn delete(&self, request: Request<Vip>) -> Result<Response<Confirmation>, Status> {
        let frontends = frontends(request.into_inner())?;
        let delete = async move |programmer: &mut Programmer| {
            let present: Vec<_> = frontends
                .into_iter()
                .filter(|it| programmer.listeners.get(*it).is_some())
                .collect();
            programmer.delete_manual(&present).await.map(|()| !present.is_empty())
        };
        let existed = self.0.programmer.call(delete).await?;
        Ok(confirm(frontends[0], if existed { "was deleted" } else { "did not exist" }))
    }
}

fn socket(ip: u32, port: u32) -> Result<SocketAddr, Invalid> {
    let port =
        u16::try_from(port).map_err(|_| Invalid::Malformed(format!("{port} is not a port")))?;
    Ok((Ipv4Addr::from(ip), port).into())
}

fn frontends(Vip { ip, port }: Vip) -> Result<[Frontend; 2], Invalid> {
    let address = socket(ip, port)?;
    Ok([Protocol::Tcp, Protocol::Udp].map(|protocol| Frontend { address, protocol }))
}

fn confirm(frontend: Frontend, what: &str) -> Response<Confirmation> {
    Response::new(Confirmation {
        confirmation: format!("success, vip {} {what}", frontend.address),
    })
}
