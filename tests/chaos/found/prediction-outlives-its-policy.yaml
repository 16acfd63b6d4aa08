about: >
  Once a queue no longer predicts, a forecast does not count on the predictions that it made.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - name: a
        properties: {muster.backfill: predicted}
steps:
- nodes:
  - id: n4
    capacity: {vcore: 4}
- apps:
  - {id: job37, queue: root.a}
- asks:
  - key: k41
    app: job37
    resources: {vcore: 1}
- release: [k41]
- apps:
  - {id: job71, queue: root.a}
  - {id: job73, queue: root.a}
  - {id: job75, queue: root.a}
- asks:
  - key: k78
    app: job71
    resources: {vcore: 1}
  - key: k79
    app: job73
    resources: {vcore: 1}
  - key: k80
    app: job75
    resources: {vcore: 3}
- config:
    partitions:
    - name: default
      queues:
      - name: root
        queues:
        - {name: a}
- {settle: true}
