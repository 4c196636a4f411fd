//! Which route a listener serves.

use anyhow::{Context, ensure};
use blixt_lab::{
    cluster::{
        Cluster, Kind,
        manifest::{Manifest, PORT, gateway, listener, route, routes},
    },
    eventually,
};
use blixt_proto::model::Protocol::Tcp;
use serde_json::json;

use crate::{ACCEPTED, PROGRAMMED, assert_names};

#[test]
fn the_oldest_route_wins_and_the_loser_is_told() {
    let cluster = Cluster::shared();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let (address, old) = tenant.serve("old", 1);
    // Its name sorts first, and a pod takes long enough to start that it is the younger by a second.
    let new = tenant.backend("new", 1);
    tenant.apply([route(Kind::TCP_ROUTE, "new", "old", "new")]);

    tenant.await_condition(Kind::TCP_ROUTE, "new", ACCEPTED);
    let note = eventually("the loser has an Event", || {
        let events = tenant.list(Kind::EVENT, "")?;
        let event = events.iter().find(|it| it["reason"] == "Superseded").context("none")?;
        assert_eq!(event.text("/involvedObject/name"), "new");
        Ok(event.text("/message").to_owned())
    });
    assert_names(&note, format!("{}/old", tenant.name()));
    eventually("both routes are counted", || {
        let gateway = tenant.get(Kind::GATEWAY, "old")?;
        ensure!(gateway.listener("tcp")?["attachedRoutes"] == 2, "{}", gateway["status"]);
        client.reaches(Tcp, (address, PORT), &old)
    });

    tenant.delete(Kind::TCP_ROUTE, "old");
    eventually("the younger route takes over", || client.reaches(Tcp, (address, PORT), &new));
}

#[test]
fn a_namespace_selector_follows_labels() {
    let cluster = Cluster::shared();
    let (host, guest, client) = (cluster.tenant(), cluster.tenant_without_pool(), cluster.client());
    let allowed =
        json!({"from": "Selector", "selector": {"matchLabels": {"guest-of": host.name()}}});
    host.apply([gateway("edge")
        .with("spec.listeners.0.allowedRoutes.namespaces", &allowed)
        .with("spec.listeners.1.allowedRoutes.namespaces", &allowed)]);
    guest.apply(
        routes("edge", "echo").map(|it| it.with("spec.parentRefs.0.namespace", host.name())),
    );
    let pods = guest.backend("echo", 1);
    let address = host.await_address("edge");
    let refused = ("Accepted", false, "NotAllowedByListeners");
    guest.await_condition(Kind::TCP_ROUTE, "edge", refused);
    client.reaches_nothing(address).unwrap();

    cluster.kubectl(&["label", "namespace", guest.name(), &format!("guest-of={}", host.name())]);
    guest.await_condition(Kind::TCP_ROUTE, "edge", ACCEPTED);
    client.await_pods(address, &pods);

    cluster.kubectl(&["label", "namespace", guest.name(), "guest-of-"]);
    guest.await_condition(Kind::UDP_ROUTE, "edge", refused);
    eventually("traffic stops", || client.reaches_nothing(address));
}

#[test]
fn a_listener_set_adds_listeners_once_its_gateway_allows_it() {
    let cluster = Cluster::shared();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let (address, pods) = tenant.serve("echo", 1);
    let extra = (address, PORT + 1);
    let set = Manifest::new(Kind::LISTENER_SET, "more").with("spec.parentRef.name", "echo").with(
        "spec.listeners",
        [listener("extra", "TCP", extra.1), listener("clash", "TCP", PORT)],
    );
    let route = route(Kind::TCP_ROUTE, "more", "more", "echo");
    tenant.apply([set, route.with("spec.parentRefs.0.kind", "ListenerSet")]);
    tenant.await_condition(Kind::LISTENER_SET, "more", ("Accepted", false, "NotAllowed"));
    client.probe(Tcp, extra).unwrap_err();

    tenant.apply([gateway("echo").with("spec.allowedListeners.namespaces.from", "Same")]);
    eventually("the set is served", || {
        let set = tenant.get(Kind::LISTENER_SET, "more")?;
        set.listener_has("extra", PROGRAMMED)?;
        set.listener_has("clash", ("Conflicted", true, "ListenerConflict"))?;
        let gateway = tenant.get(Kind::GATEWAY, "echo")?;
        ensure!(gateway["status"]["attachedListenerSets"] == 1, "{}", gateway["status"]);
        client.reaches(Tcp, extra, &pods)
    });

    tenant.delete(Kind::LISTENER_SET, "more");
    eventually("its port closes", || client.probe(Tcp, extra).err().context("it answers"));
    client.await_pods(address, &pods);
}

#[test]
fn http_and_tls_listeners_are_refused_while_the_others_work() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    let (address, pods) = tenant.serve("echo", 1);
    let listeners = [
        listener("tcp", "TCP", PORT),
        listener("udp", "UDP", PORT),
        listener("http", "HTTP", 80),
        listener("https", "HTTPS", 443),
        json!({"name": "tls", "protocol": "TLS", "port": 853, "tls": {"mode": "Passthrough"}}),
    ];
    tenant.apply([gateway("echo").with("spec.listeners", listeners)]);

    tenant.await_condition(Kind::GATEWAY, "echo", ("Accepted", true, "ListenersNotValid"));
    let gateway = tenant.get(Kind::GATEWAY, "echo").unwrap();
    for name in ["http", "https", "tls"] {
        let message = gateway.listener_has(name, ("Accepted", false, "UnsupportedProtocol"));
        assert_names(&message.unwrap(), name.to_uppercase());
    }
    assert_eq!(tenant.await_address("echo"), address);
    cluster.client().await_pods(address, &pods);
}
