about: A prediction does not pass a soft promise that would then take the room of a later firm one.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: ann,bob
      queues:
      - {name: a}
      - {name: b}
      - name: p
        queues:
        - {name: y}
      properties: {muster.backfill: smallest, muster.backfill.patience: 1m}
steps:
- apps:
  - {id: job1, queue: root.a, user: bob}
- asks:
  - key: k2
    app: job1
    resources: {vcore: 1}
    count: 5
  - key: k3
    app: job1
    resources: {memory: 2Gi}
- apps:
  - {id: job5, queue: root.b, user: bob}
- asks:
  - key: k6
    app: job5
    resources: {vcore: 1}
    count: 5
- {restart: true, down: 100.0}
- jobs:
  - number: 4
    resources: {vcore: 1, memory: 1Gi}
    queue: root.p.y
    user: ann
    indexes: [1, 2]
- nodes:
  - id: n1
    capacity: {vcore: 2, memory: 2Gi}
- asks:
  - key: k8
    app: job5
    resources: {memory: 1Gi}
    count: 2
- {finish: true}
