about: >
  A member that is too large for its placeholder is one that the gang needs, and a later one waits for it.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - name: p
        queues:
        - {name: x}
steps:
- nodes:
  - id: n3
    capacity: {vcore: 8}
- apps:
  - id: job3
    queue: root.p.x
    gang:
      total: {vcore: 6}
      direct: true
      atomic: true
- asks:
  - key: k4
    app: job3
    resources: {vcore: 3}
    task_group: w
- asks:
  - key: k4-later
    app: job3
    resources: {vcore: 3}
    task_group: rest
    placeholder: true
- asks:
  - key: k18
    app: job3
    resources: {vcore: 4}
    task_group: rest
  - key: k19
    app: job3
    resources: {vcore: 1}
    task_group: w
