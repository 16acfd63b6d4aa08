about: >
  A job is no longer tried first once its promise is withdrawn, even if the promised ask has left the agenda.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - name: a
        properties: {muster.backfill: shortest}
      - name: p
        queues:
        - name: x
          properties: {muster.backfill: easy}
        - {name: y}
steps:
- apps:
  - {id: job2, queue: root.p.y}
- apps:
  - {id: job10, queue: root.a}
- apps:
  - {id: job15, queue: root.p.x}
- asks:
  - key: ph16
    app: job15
    resources: {vcore: 1}
- asks:
  - key: k17
    app: job2
    resources: {vcore: 4}
- nodes:
  - id: n2
    capacity: {vcore: 8, nvidia.com/gpu: 8}
- asks:
  - key: k25
    app: job10
    resources: {vcore: 1}
  - key: k26
    app: job2
    resources: {vcore: 4}
- apps:
  - {id: job29, queue: root.a}
- asks:
  - key: ph30
    app: job29
    resources: {nvidia.com/gpu: 1}
    task_group: w
    placeholder: true
- asks:
  - key: k31
    app: job29
    resources: {nvidia.com/gpu: 1}
  - key: k32
    app: job29
    resources: {vcore: 1}
    task_group: w
- apps:
  - id: job33
    queue: root.p.x
    gang:
      total: {}
      same_label: rack
    time_limit: 100.0
- asks:
  - key: ph34
    app: job33
    resources: {vcore: 2}
    count: 3
    task_group: w
    placeholder: true
- {confirm: all}
- apps:
  - {id: job35, queue: root.a, time_limit: 30.0}
- asks:
  - key: k36
    app: job35
    resources: {vcore: 1}
    count: 3
- asks:
  - key: k37
    app: job10
    resources: {vcore: 3}
- asks:
  - key: ph30-3
    app: job29
    resources: {vcore: 1}
    task_group: w
    placeholder: true
- {finish: true}
