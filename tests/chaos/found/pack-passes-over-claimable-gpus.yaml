about: Under pack, a claim for a GPU waited although one was free, because the plain GPUs of its node were busy.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      properties: {muster.placement: pack}
      queues:
      - {name: a}
steps:
- nodes:
  - id: n2
    capacity: {}
- foreign:
  - key: f2
    node: n2
    resources: {nvidia.com/gpu: 1}
- resize_node:
    id: n2
    capacity: {nvidia.com/gpu: 2}
    devices:
    - gpu-0
    - name: dra-0
      claimable: true
      tags: [gpu]
- apps:
  - {id: job52, queue: root.a}
- asks:
  - key: k64
    app: job52
    resources: {nvidia.com/gpu: 1}
    claims:
    - {tag: gpu}
    claimed: {nvidia.com/gpu: 1}
