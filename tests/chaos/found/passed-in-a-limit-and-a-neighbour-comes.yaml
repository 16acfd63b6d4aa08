about: >
  A job that has been passed within its user's limit is promised a start once the neighbour that it needs has come.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
      - name: p
        queues:
        - {name: x}
      properties: {muster.backfill: easy}
      limits:
      - users: ['*']
        maxresources: {vcore: 8}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 4}
    attributes: {rack: r1}
  - id: n2
    capacity: {vcore: 4}
    attributes: {host: n2}
  - id: n3
    capacity: {}
- apps:
  - {id: job17, queue: root.p.x, user: bob}
- asks:
  - key: k18
    app: job17
    resources: {vcore: 2}
    pod:
      affinity:
      - topology_key: rack
        namespaces: [a]
- apps:
  - {id: job20, queue: root.a, user: bob}
  - {id: job24, queue: root.a, user: bob}
  - {id: job26, queue: root.a, user: bob, time_limit: 600.0}
- asks:
  - key: k27
    app: job20
    resources: {vcore: 3}
    pod:
      spread:
      - {topology_key: host}
  - key: k30
    app: job26
    resources: {vcore: 1}
- asks:
  - key: k79
    app: job24
    resources: {vcore: 3}
    node: n3
    pod: {}
- foreign:
  - key: f80
    node: n1
    resources: {vcore: 1}
    pod: {namespace: a}
