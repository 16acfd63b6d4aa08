about: >
  The first node that is freed would upset another promise's spread, and a second that is freed at the same time would
  not.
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
      properties: {muster.backfill: shortest}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 4}
    attributes: {host: n1}
  - id: n2
    capacity: {vcore: 2}
    attributes: {host: n2}
- apps:
  - {id: job2, queue: root.b, time_limit: 9000.0}
- asks:
  - key: k3
    app: job2
    resources: {vcore: 2}
    count: 5
- apps:
  - {id: job5, queue: root.a}
  - {id: job7, queue: root.b}
  - {id: job9, queue: root.b, time_limit: 900.0}
  - {id: job11, queue: root.b}
- asks:
  - key: k12
    app: job5
    resources: {vcore: 2}
  - key: k13
    app: job7
    resources: {vcore: 1}
  - key: k14
    app: job9
    resources: {vcore: 3}
    priority: 5
  - key: k15
    app: job11
    resources: {vcore: 4}
    priority: 5
    required_node: n2
- apps:
  - {id: job17, queue: root.p.y}
  - {id: job21, queue: root.a, time_limit: 100.0}
  - {id: job23, queue: root.a, time_limit: 900.0}
- asks:
  - key: k24
    app: job17
    resources: {vcore: 2}
  - key: k26
    app: job21
    resources: {vcore: 3}
    priority: 5
- apps:
  - {id: job28, queue: root.a, time_limit: 300.0}
- asks:
  - key: k30
    app: job28
    resources: {vcore: 1}
    count: 3
- release: [k3-3, k3-2]
- apps:
  - {id: job31, queue: root.p.x, time_limit: 2000.0}
- asks:
  - key: k32
    app: job31
    resources: {vcore: 1}
    count: 5
    priority: 5
- asks:
  - key: k33
    app: job31
    resources: {vcore: 1}
    pod:
      labels: {role: web}
      spread:
      - topology_key: host
        labels: {role: web}
- asks:
  - key: k34
    app: job7
    resources: {vcore: 2}
    pod:
      labels: {role: web}
  - key: k35
    app: job23
    resources: {vcore: 2}
    priority: 5
- asks:
  - key: k3-2
    app: job2
    resources: {vcore: 2}
- asks:
  - key: k3-3
    app: job2
    resources: {vcore: 2}
- {finish: true}
