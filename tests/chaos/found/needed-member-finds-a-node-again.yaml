about: >
  The first member makes the gang whole alone, but fits no node, and the second is too small without it. A node that
  grows must start the first.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
      properties: {muster.gang.admission: atomic}
steps:
- nodes:
  - id: n1
    capacity: {vcore: 1}
- apps:
  - {id: other, queue: root.a}
- asks:
  - key: rival
    app: other
    resources: {vcore: 1}
- apps:
  - id: job
    queue: root.a
    gang:
      total: {vcore: 3}
- asks:
  - key: large
    app: job
    resources: {vcore: 3}
    task_group: w
  - key: small
    app: job
    resources: {vcore: 1}
    task_group: w
    required_node: n1
- nodes:
  - id: n2
    capacity: {vcore: 3}
