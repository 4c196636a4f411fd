# A connector from the image, behind a Gateway.
kind: Source
metadata:
  name: syslog
  namespace: apps
  uid: UID
  annotations: {blixt.dev/gateway: infra/edge, blixt.dev/listener: syslog, blixt.dev/port: 5140/udp}
spec:
  className: org.apache.pulsar.io.netty.NettySource
  java: {jar: connectors/netty.nar, jarLocation: ""}
  sourceConfig: {type: udp, port: 5140}
  output: {topic: raw}
  pulsar: {pulsarConfig: pulsar}
