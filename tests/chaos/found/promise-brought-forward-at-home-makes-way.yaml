about: >
  A promise that was brought forward on its own nodes has not yet looked for busier ones.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
    nodesortpolicy: {type: binpacking}
steps:
- nodes:
  - id: n2
    capacity: {vcore: 4}
- nodes:
  - id: n3
    capacity: {vcore: 4}
- apps:
  - {id: job5, queue: root.a}
  - {id: job9, queue: root.a}
  - {id: job11, queue: root.a, time_limit: 2000.0}
- asks:
  - key: k12
    app: job5
    resources: {vcore: 3}
  - key: k14
    app: job9
    resources: {vcore: 1}
  - key: k15
    app: job11
    resources: {vcore: 4}
- config:
    partitions:
    - name: default
      queues:
      - name: root
        submitacl: '*'
        queues:
        - name: a
          resources:
            max: {vcore: 3}
        properties: {muster.backfill: shortest}
- apps:
  - {id: job27, queue: root.a}
  - {id: job29, queue: root.a}
- asks:
  - key: k32
    app: job27
    resources: {vcore: 1}
  - key: k33
    app: job29
    resources: {vcore: 1}
- release: [k12]
