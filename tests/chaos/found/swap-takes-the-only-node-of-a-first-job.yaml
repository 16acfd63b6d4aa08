about: >
  While a swap holds the only node that could take one queue's first job, the next queue's is promised a start.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
      - {name: b}
      properties: {muster.backfill: easy}
steps:
- nodes:
  - id: n1
    capacity: {}
  - id: n2
    capacity: {vcore: 4, memory: 2Gi}
    attributes: {generation: '3'}
- apps:
  - {id: job5, queue: root.a}
- {shadow: true}
- asks:
  - key: k11
    app: job5
    resources: {vcore: 4}
- apps:
  - {id: job18, queue: root.b, time_limit: 300.0}
- asks:
  - key: ph21-1
    app: job18
    resources: {vcore: 1}
    task_group: w
    placeholder: true
    node: n1
- asks:
  - key: ph20-1
    app: job18
    resources: {vcore: 2, memory: 2Gi}
    node: n2
- {shadow: false}
- asks:
  - key: k41
    app: job18
    resources: {vcore: 1}
    task_group: w
    pod:
      node_affinity:
      - - key: generation
          operator: Gt
          values: ['1']
  - key: k42
    app: job18
    resources: {memory: 2Gi}
