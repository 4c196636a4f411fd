# A download by bare name, with TLS settings from a Secret.
kind: Function
metadata: {name: count, namespace: apps, uid: UID}
spec:
  className: count.Count
  maxReplicas: 3
  python: {py: count.py, pyLocation: public/default/count}
  input: {topics: [words]}
  secretsMap: {token: {path: api, key: token}}
  pulsar: {pulsarConfig: pulsar, tlsSecret: tls}
  resources:
    requests: {cpu: 100m, memory: 200M}
    limits: {cpu: 100m, memory: 200M}
