about: A prediction may count on a later promise of another queue giving way to a firm one.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: ann,bob
      queues:
      - name: a
        properties: {muster.backfill: predicted}
      - {name: b}
      - name: p
        queues:
        - name: y
          properties: {muster.backfill: easy}
      properties: {muster.backfill: smallest, muster.backfill.patience: 1m}
steps:
- apps:
  - {id: job1, queue: root.a, user: bob}
- asks:
  - key: k3
    app: job1
    resources: {vcore: 2}
    count: 5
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
    resources: {vcore: 1}
    queue: root.p.y
    user: ann
    time_limit: 30.0
    indexes: [1, 2]
- nodes:
  - id: n1
    capacity: {vcore: 2}
- asks:
  - key: k7
    app: job1
    resources: {vcore: 1}
- {finish: true}
