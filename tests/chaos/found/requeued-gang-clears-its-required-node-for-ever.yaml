about: >
  A gang that gives its room back at each timeout must not evict for a required node each time.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
      - name: p
        queues:
        - {name: y}
      properties: {muster.gang.timeout: requeue}
steps:
- nodes:
  - id: n4
    capacity: {vcore: 2}
- apps:
  - {id: job1, queue: root.a}
- asks:
  - key: k2
    app: job1
    resources: {vcore: 2}
- apps:
  - id: job10
    queue: root.p.y
    gang:
      total: {}
      timeout: 20.0
      groups:
      - name: w
        count: 2
        resources: {}
      direct: true
- asks:
  - key: k21
    app: job10
    resources: {vcore: 1}
    required_node: n4
- {settle: true}
