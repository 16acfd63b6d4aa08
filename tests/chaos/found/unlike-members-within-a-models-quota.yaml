about: A gang of unlike members that may mix models starts where only another use of the quota lets it.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      properties: {muster.gang.admission: atomic, muster.gpu.models: 'nvidia.com/h100=*H100*, nvidia.com/t4=T4|Tesla-T4'}
      queues:
      - {name: a}
      - name: b
        resources:
          max: {nvidia.com/h100: 1}
steps:
- nodes:
  - id: g2
    capacity: {vcore: 4, nvidia.com/gpu: 2}
    devices:
    - name: dra-0
      claimable: true
      tags: [gpu]
    - {name: nic-3, claimable: true}
  - id: g3
    capacity: {vcore: 4, nvidia.com/gpu: 2}
    attributes: {nvidia.com/gpu.product: H100}
  - id: g4
    capacity: {nvidia.com/gpu: 3}
    attributes: {nvidia.com/gpu.product: NVIDIA-H100-PCIe}
    devices:
    - {name: dra-1, claimable: true}
    - name: dra-2
      claimable: true
      tags: [gpu]
- apps:
  - {id: job5, queue: root.a}
  - {id: job6, queue: root.a}
  - {id: job14, queue: root.a}
- asks:
  - key: k16
    app: job5
    resources: {vcore: 100m}
  - key: k17
    app: job6
    resources: {vcore: 100m}
  - key: k25
    app: job14
    resources: {nvidia.com/gpu: '0.5'}
- apps:
  - id: job29
    queue: root.b
    gang:
      total: {}
      groups:
      - name: d
        count: 1
        resources: {}
      - name: w
        count: 1
        resources: {}
      mixes_models: true
- asks:
  - key: k30
    app: job29
    resources: {nvidia.com/gpu: 1}
    task_group: d
    claims:
    - - {tag: gpu}
    claimed: {nvidia.com/gpu: 1}
  - key: k31
    app: job29
    resources: {nvidia.com/gpu: '0.8'}
    task_group: w
