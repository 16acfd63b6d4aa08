about: A placeholder gives up its reservation when a reload makes its gang start whole.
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
steps:
- nodes:
  - id: n6
    capacity: {vcore: 4, nvidia.com/gpu: 8}
- apps:
  - {id: job1, queue: root.a}
- asks:
  - key: k3
    app: job1
    resources: {vcore: 1}
    count: 5
- apps:
  - {id: job7, queue: root.a}
- asks:
  - key: k8
    app: job7
    resources: {vcore: 1, nvidia.com/gpu: 1}
    count: 5
- apps:
  - id: job9
    queue: root.p.x
    gang:
      total: {}
- nodes:
  - id: n12
    capacity: {vcore: 8, nvidia.com/gpu: 6}
- asks:
  - key: ph11
    app: job9
    resources: {vcore: 1, nvidia.com/gpu: 2}
    count: 3
    task_group: w
    placeholder: true
- {wait: 31.0}
- config:
    partitions:
    - name: default
      queues:
      - name: root
        queues:
        - name: p
          properties: {application.unschedasks.backoff: '2'}
          queues:
          - {name: x}
        properties: {muster.gang.admission: atomic}
- {remove_node: n12}
- nodes:
  - id: n12
    capacity: {vcore: 8, nvidia.com/gpu: 6}
