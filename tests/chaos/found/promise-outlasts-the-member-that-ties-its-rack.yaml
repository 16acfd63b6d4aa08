about: >
  A gang's running member ties it to a rack only until that member is due to end.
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
        - {name: y}
      properties: {muster.backfill: shortest}
steps:
- nodes:
  - id: n3
    capacity: {vcore: 4, memory: 2Gi}
    attributes: {rack: r1}
- apps:
  - {id: job1, queue: root.a}
- asks:
  - key: k3
    app: job1
    resources: {vcore: 2}
- apps:
  - id: job4
    queue: root.p.y
    gang:
      total: {}
      same_label: rack
      same_label_required: true
    time_limit: 30.0
- asks:
  - key: ph5
    app: job4
    resources: {memory: 1Gi}
- asks:
  - key: k10
    app: job4
    resources: {vcore: 4}
- nodes:
  - id: n4
    capacity: {vcore: 8}
    attributes: {rack: r2}
- {restart: true, fault: log-lost}
