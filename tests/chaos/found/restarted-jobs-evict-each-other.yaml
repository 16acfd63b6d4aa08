about: >
  Two queues, each a member short of its guarantee, must not evict each other for ever when a job that loses one
  member starts again whole.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - name: a
        resources:
          guaranteed: {vcore: 9000m}
      - name: b
        resources:
          guaranteed: {vcore: 9000m}
steps:
- nodes:
  - id: n2
    capacity: {vcore: 4}
- nodes:
  - id: n4
    capacity: {vcore: 8}
- apps:
  - id: job23
    queue: root.a
    gang:
      total: {}
      on_member_loss: in-place
- asks:
  - key: ph24
    app: job23
    resources: {vcore: 2}
    count: 8
    task_group: w
- apps:
  - id: job26
    queue: root.b
    gang:
      total: {}
      on_member_loss: in-place
- asks:
  - key: k28
    app: job26
    resources: {vcore: 2}
    count: 8
    task_group: w
- {settle: true}
