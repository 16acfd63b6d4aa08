about: >
  A first claim that can never be met must not keep its application's other asks from a promise.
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
        properties: {muster.backfill: shortest}
        queues:
        - {name: x}
    placementrules:
    - {name: provided}
    - {name: fixed, value: root.a}
steps:
- nodes:
  - id: n3
    capacity: {vcore: 8}
  - id: n4
    capacity: {nvidia.com/gpu: 4}
- apps:
  - {id: job7}
- asks:
  - key: ph8
    app: job7
    resources: {vcore: 2}
    count: 3
- apps:
  - id: job15
    queue: root.p.x
    gang:
      total: {nvidia.com/gpu: 2}
      same_label: rack
- asks:
  - key: ph16
    app: job15
    resources: {nvidia.com/gpu: 1}
    count: 2
    task_group: w
    placeholder: true
- {jump: 8000.0}
- asks:
  - key: k17
    app: job15
    resources: {nvidia.com/gpu: 1}
    task_group: w
    node_selector: {rack: r1}
  - key: k18
    app: job15
    resources: {nvidia.com/gpu: 1}
    task_group: w
- asks:
  - key: k21
    app: job15
    resources: {vcore: 4}
