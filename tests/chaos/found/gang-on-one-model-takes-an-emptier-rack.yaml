about: A gang that keeps to one model of GPU took an emptier rack, because models were compared by their first node alone.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - name: p
        queues:
        - {name: y}
      properties: {muster.gpu.models: 'nvidia.com/h100=*H100*, nvidia.com/t4=T4|Tesla-T4'}
steps:
- nodes:
  - id: n1
    capacity: {memory: 4Gi, nvidia.com/gpu: 3}
    attributes: {rack: r2}
  - id: n2
    capacity: {memory: 4Gi, nvidia.com/gpu: 4}
    attributes: {rack: r2}
  - id: n3
    capacity: {memory: 8Gi, nvidia.com/gpu: 4}
    attributes: {rack: r1, nvidia.com/gpu.product: NVIDIA-H100-PCIe}
  - id: n4
    capacity: {memory: 4Gi}
    attributes: {rack: r2}
- apps:
  - id: job25
    queue: root.p.y
    gang:
      total: {}
      groups:
      - name: d
        count: 3
        resources: {}
      - name: w
        count: 1
        resources: {}
      same_label: rack
- asks:
  - key: k26
    app: job25
    resources: {nvidia.com/gpu: '0.5'}
    count: 3
    task_group: d
  - key: k27
    app: job25
    resources: {memory: 1Gi}
    task_group: w
