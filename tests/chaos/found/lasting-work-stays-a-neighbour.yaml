about: >
  Work that is taken to last keeps its rules about neighbours, as it keeps its room.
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
        - name: y
          properties: {muster.backfill: shortest}
      properties: {muster.gang.admission: atomic}
steps:
- nodes:
  - id: n2
    capacity: {vcore: 6, memory: 2Gi}
    attributes: {host: n2}
  - id: n3
    capacity: {vcore: 8, memory: 2Gi}
    attributes: {rack: r2, host: n3}
  - id: n4
    capacity: {vcore: 6, memory: 8Gi}
    attributes: {host: n4}
- apps:
  - {id: job1, queue: root.a}
- asks:
  - key: k2
    app: job1
    resources: {memory: 1Gi}
    count: 5
    pod:
      spread:
      - {topology_key: rack}
  - key: k3
    app: job1
    resources: {vcore: 1}
    pod:
      anti_affinity:
      - {topology_key: host}
- {wait: 1.0}
- apps:
  - id: job6
    queue: root.p.y
    gang:
      total: {vcore: 2}
- asks:
  - key: k7
    app: job6
    resources: {vcore: 1, memory: 1Gi}
    count: 2
    task_group: w
    pod:
      labels: {role: db}
      spread:
      - topology_key: host
        labels: {role: db}
- {jump: 1000.0}
