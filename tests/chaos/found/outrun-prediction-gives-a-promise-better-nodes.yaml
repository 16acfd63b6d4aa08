about: When work outruns its prediction, a promise looks again for nodes that keep less room from backfill.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - name: a
        limits:
        - groups: [dev]
          maxresources: {vcore: 6}
        - groups: ['*']
          maxresources: {vcore: 2}
      - {name: b}
      properties: {muster.backfill: smallest}
    nodesortpolicy: {type: binpacking}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 8}
  - id: n2
    capacity: {vcore: 4, nvidia.com/gpu: 8}
  - id: n4
    capacity: {vcore: 2, nvidia.com/gpu: 4}
- apps:
  - id: job5
    queue: root.a
    groups: [dev]
  - {id: job9, queue: root.b}
- asks:
  - key: k11
    app: job5
    resources: {vcore: 2}
  - key: k13
    app: job9
    resources: {nvidia.com/gpu: 1}
- apps:
  - id: job17
    queue: root.a
    groups: [ops]
  - {id: job19, queue: root.b}
  - id: job21
    queue: root.a
    groups: [dev]
- asks:
  - key: k24
    app: job19
    resources: {vcore: 3}
  - key: k25
    app: job21
    resources: {vcore: 3}
- {wait: 25.0}
- release: [k13]
- apps:
  - {id: job35, queue: root.b}
- {wait: 25.0}
- asks:
  - key: k26
    app: job19
    resources: {vcore: 1}
  - key: k39
    app: job35
    resources: {vcore: 2}
- apps:
  - {id: job52, queue: root.a, time_limit: 600.0}
- asks:
  - key: k59
    app: job52
    resources: {vcore: 1}
- apps:
  - id: job64
    queue: root.a
    groups: [ops]
    time_limit: 600.0
  - id: job68
    queue: root.a
    groups: [dev]
- asks:
  - key: k71
    app: job64
    resources: {vcore: 1, nvidia.com/gpu: 2}
  - key: k73
    app: job68
    resources: {vcore: 1}
- asks:
  - key: k28
    app: job17
    resources: {vcore: 2, nvidia.com/gpu: 2}
- resize_node:
    id: n2
    capacity: {vcore: 6, nvidia.com/gpu: 8}
- {settle: true}
