about: A promise let a gang begin on a model of GPU that had lost a node, and could no longer hold all of it.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      properties: {muster.backfill: easy, muster.gpu.models: 'nvidia.com/h100=*H100*, nvidia.com/t4=T4|Tesla-T4'}
      queues:
      - {name: a}
steps:
- nodes:
  - id: g10
    capacity: {nvidia.com/gpu: 2}
    attributes: {nvidia.com/gpu.product: H100}
    devices:
    - name: dra-1
      claimable: true
      tags: [gpu]
  - id: g11
    capacity: {nvidia.com/gpu: 2}
    attributes: {nvidia.com/gpu.product: H100}
    devices:
    - name: dra-1
      claimable: true
      tags: [gpu]
- apps:
  - id: job4
    queue: root.a
    gang:
      total: {}
      same_label: rack
      on_member_loss: new-attempt
    time_limit: 30.0
- asks:
  - key: ph5
    app: job4
    resources: {nvidia.com/gpu: 2}
    count: 2
    task_group: w
    placeholder: true
    claims:
    - - {tag: gpu}
    claimed: {nvidia.com/gpu: 2}
- apps:
  - id: job7
    queue: root.a
    gang:
      total: {nvidia.com/gpu: 3}
- asks:
  - key: ph8
    app: job7
    resources: {nvidia.com/gpu: 1}
    task_group: w
    placeholder: true
- {remove_node: g11}
- {settle: true}
