# Upstream: ListenerSetDefaultNotAllowed and ListenerSetAllowedNamespace{None,Same,Selector}.
- step: No set is allowed by default
  apply:
    - kind: Gateway
      metadata: {name: edge}
      spec: {gatewayClassName: blixt, listeners: &own [{name: own, protocol: TCP, port: 1}]}
    - kind: ListenerSet
      metadata: {name: near}
      spec: {parentRef: {name: edge}, listeners: [{name: near, protocol: TCP, port: 2}]}
    - kind: ListenerSet
      metadata: {namespace: team, name: far}
      spec: {parentRef: {namespace: default, name: edge}, listeners: [{name: far, protocol: UDP, port: 2}]}
- step: None changes nothing
  apply:
    - kind: Gateway
      metadata: {name: edge}
      spec: {gatewayClassName: blixt, listeners: *own, allowedListeners: {namespaces: {from: None}}}
- step: Same
  apply:
    - kind: Gateway
      metadata: {name: edge}
      spec: {gatewayClassName: blixt, listeners: *own, allowedListeners: {namespaces: {from: Same}}}
- step: Selector
  apply:
    - {kind: Namespace, metadata: {name: team, labels: {edge: "yes"}}}
    - kind: Gateway
      metadata: {name: edge}
      spec:
        gatewayClassName: blixt
        listeners: *own
        allowedListeners: {namespaces: {from: Selector, selector: {matchLabels: {edge: "yes"}}}}
- step: All, on a Gateway that is not accepted
  apply:
    - kind: Gateway
      metadata: {name: edge}
      spec:
        gatewayClassName: blixt
        listeners: [{name: own, protocol: HTTP, port: 1}]
        allowedListeners: {namespaces: {from: All}}
