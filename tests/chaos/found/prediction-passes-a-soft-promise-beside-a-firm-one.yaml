about: The oracle blamed a start that could only ever move the later, soft one of two promises on a node.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
      - {name: b}
      - name: p
        queues:
        - {name: x}
        - {name: y}
      properties: {muster.backfill: smallest, muster.backfill.patience: 20s, muster.fairshare.halflife: 1h}
    nodesortpolicy: {type: binpacking}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 8}
  - id: n3
    capacity: {vcore: 4}
  - id: n4
    capacity: {vcore: 2}
    attributes: {rack: r1}
- apps:
  - id: job2
    queue: root.p.x
    gang:
      total: {}
      same_label: rack
- asks:
  - key: ph3
    app: job2
    resources: {vcore: 1}
- apps:
  - {id: job5, queue: root.b, time_limit: 600.0}
- asks:
  - key: k6
    app: job5
    resources: {vcore: 3}
    count: 3
- nodes:
  - id: n5
    capacity: {vcore: 4}
- apps:
  - {id: job8, queue: root.a}
  - {id: job10, queue: root.b}
  - {id: job12, queue: root.p.x, user: cy}
  - {id: job14, queue: root.p.y}
- asks:
  - key: k15
    app: job8
    resources: {vcore: 2}
  - key: k16
    app: job10
    resources: {vcore: 1}
  - key: k17
    app: job12
    resources: {vcore: 4}
  - key: k18
    app: job14
    resources: {vcore: 4}
- {remove_app: job8}
- {wait: 25.0}
- asks:
  - key: k24
    app: job12
    resources: {vcore: 2}
  - key: k25
    app: job14
    resources: {vcore: 4}
- release: [k24, k6-3]
- apps:
  - {id: job28, queue: root.b, user: cy}
- asks:
  - key: ph29
    app: job28
    resources: {vcore: 1}
