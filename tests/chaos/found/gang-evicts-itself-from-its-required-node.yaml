about: >
  An ask that requires a node must not evict a member of its own gang, which would start again whole and repeat it.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 4}
- apps:
  - id: job2
    queue: root.a
    gang:
      total: {}
      on_member_loss: in-place
- asks:
  - key: k4-1
    app: job2
    resources: {vcore: 1}
    task_group: w
  - key: k15-1
    app: job2
    resources: {vcore: 2}
    required_node: n1
  - key: k15-2
    app: job2
    resources: {vcore: 2}
    required_node: n1
- {settle: true}
