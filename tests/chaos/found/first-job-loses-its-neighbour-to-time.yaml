about: >
  The first job needs a neighbour. Once that is due to have ended, the next job is promised a start, with no restart
  needed.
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
      properties: {muster.backfill: easy}
    placementrules:
    - {name: provided}
    - {name: user, create: true}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 4}
    attributes: {rack: r1}
- foreign:
  - key: f2
    node: n1
    resources: {vcore: 1}
- apps:
  - {id: job9, time_limit: 600.0}
- asks:
  - key: k10
    app: job9
    resources: {vcore: 1, nvidia.com/gpu: 2}
- apps:
  - {id: job11, queue: root.a}
- nodes:
  - id: n3
    capacity: {vcore: 2, nvidia.com/gpu: 8}
    taints:
    - {key: team}
- asks:
  - key: ph12
    app: job11
    resources: {vcore: 1, nvidia.com/gpu: 2}
    pod:
      tolerations:
      - {}
- nodes:
  - id: n4
    capacity: {vcore: 4, nvidia.com/gpu: 4}
    attributes: {rack: r1}
- apps:
  - {id: job17, time_limit: 3000.0}
  - {id: job19, queue: root.b, time_limit: 900.0}
  - {id: job21, queue: root.a}
  - {id: job23, queue: root.a, time_limit: 3000.0}
- asks:
  - key: k24
    app: job17
    resources: {vcore: 3}
    pod:
      labels: {role: web}
  - key: k25
    app: job19
    resources: {vcore: 4}
  - key: k26
    app: job21
    resources: {vcore: 1}
    pod:
      affinity:
      - topology_key: rack
        labels: {role: web}
  - key: k27
    app: job23
    resources: {vcore: 1}
- {jump: 8000.0}
