about: A job that takes promised room for its guarantee passes an older job of its queue only once that is promised a start.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: b}
      - name: p
        queues:
        - {name: x}
        - {name: y}
        resources:
          guaranteed: {vcore: 7}
      properties: {muster.backfill: shortest}
steps:
- nodes:
  - id: n12
    capacity: {vcore: 6}
- apps:
  - {id: job52, queue: root.b}
- asks:
  - key: k57
    app: job52
    resources: {vcore: 4}
- apps:
  - {id: job64, queue: root.p.x}
  - {id: job66, queue: root.p.y}
  - {id: job68, queue: root.p.x}
- asks:
  - key: k70
    app: job64
    resources: {vcore: 1}
  - key: k71
    app: job66
    resources: {vcore: 3}
  - key: k72
    app: job68
    resources: {vcore: 1}
- asks:
  - key: k74
    app: job64
    resources: {vcore: 1}
    preempt_other: false
- apps:
  - {id: job75, queue: root.b}
- asks:
  - key: ph77
    app: job75
    resources: {vcore: 3}
- {settle: true}
