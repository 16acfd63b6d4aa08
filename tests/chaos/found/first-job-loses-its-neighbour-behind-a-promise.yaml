about: >
  A first job whose neighbour will have ended before its turn cannot be promised a start, so the next job must be.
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
        - {name: x}
      properties: {muster.backfill: shortest}
steps:
- apps:
  - {id: job31, queue: root.a}
- asks:
  - key: k36
    app: job31
    resources: {vcore: 1}
    pod:
      labels: {role: web}
- asks:
  - key: k42
    app: job31
    resources: {vcore: 1, nvidia.com/gpu: 1}
    pod:
      affinity:
      - topology_key: rack
        labels: {role: web}
- apps:
  - {id: job47, queue: root.a}
  - {id: job49, queue: root.p.x}
- asks:
  - key: k53
    app: job47
    resources: {vcore: 4}
  - key: k54
    app: job49
    resources: {vcore: 4}
- nodes:
  - id: n2
    capacity: {vcore: 4, nvidia.com/gpu: 8}
    attributes: {rack: r4}
