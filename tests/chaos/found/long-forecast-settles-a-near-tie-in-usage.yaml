about: A long forecast counted usage at other moments than the scheduler, and so put the wrong one of two users first.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: b, maxapplications: 3}
      properties: {muster.fairshare.halflife: 10m}
steps:
- nodes:
  - id: n1
    capacity: {}
  - id: n2
    capacity: {vcore: 2}
  - id: n3
    capacity: {vcore: 4}
  - id: n4
    capacity: {vcore: 8}
- {wait: 16.0}
- apps:
  - {id: job37, queue: root.b, time_limit: 3000.0}
  - {id: job39, queue: root.b, user: cy}
- asks:
  - key: k44
    app: job37
    resources: {vcore: 2}
  - key: k45
    app: job39
    resources: {vcore: 4}
- apps:
  - {id: job49, queue: root.b, user: ann, time_limit: 9000.0}
  - {id: job53, queue: root.b, user: ann}
- asks:
  - key: k56
    app: job49
    resources: {vcore: 2}
  - key: k58
    app: job53
    resources: {vcore: 4}
- apps:
  - {id: job65, queue: root.b, user: cy}
- asks:
  - key: k71
    app: job65
    resources: {vcore: 2}
- asks:
  - key: k94
    app: job39
    resources: {vcore: 2}
- {remove_node: n3}
- apps:
  - {id: job101, queue: root.b}
- asks:
  - key: k102
    app: job101
    resources: {vcore: 3}
    node: n1
- {settle: true}
