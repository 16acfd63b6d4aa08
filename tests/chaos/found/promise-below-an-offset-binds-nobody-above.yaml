about: >
  A promise that an offset puts at a lower priority loses its room, which takes nothing from a higher one beside it.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - name: a
        properties: {priority.offset: '-1'}
      - {name: b}
      properties: {muster.backfill: easy}
steps:
- nodes:
  - id: n3
    capacity: {vcore: 6}
- apps:
  - {id: job5, queue: root.b, time_limit: 900.0}
  - {id: job7, queue: root.a}
  - {id: job9, queue: root.b, time_limit: 3000.0}
- asks:
  - key: k16
    app: job7
    resources: {vcore: 4}
  - key: k17
    app: job9
    resources: {vcore: 2}
    count: 2
  - key: k18
    app: job5
    resources: {vcore: 1}
- apps:
  - {id: job20, queue: root.b, time_limit: 100.0}
  - {id: job24, queue: root.b}
- asks:
  - key: k27
    app: job20
    resources: {vcore: 3}
  - key: k29
    app: job24
    resources: {vcore: 2}
- apps:
  - {id: job31, queue: root.b, time_limit: 3000.0}
  - {id: job35, queue: root.b}
- asks:
  - key: k38
    app: job31
    resources: {vcore: 1}
  - key: k40
    app: job35
    resources: {vcore: 1}
- release: [k17-2, k17-1]
