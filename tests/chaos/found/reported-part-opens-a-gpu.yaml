about: A part that is reported on a crowded node opens the rest of its GPU to an ask that waits.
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
  - id: n2
    capacity: {nvidia.com/gpu: 2}
    devices:
    - gpu-0
    - {name: dra-0, claimable: true}
- foreign:
  - key: f16
    node: n2
    resources: {nvidia.com/gpu: '0.999'}
- apps:
  - {id: job21, queue: root.p.x}
- asks:
  - key: k25
    app: job21
    resources: {nvidia.com/gpu: '0.001'}
- apps:
  - {id: job5, queue: root.a}
- asks:
  - key: k26
    app: job5
    resources: {nvidia.com/gpu: '0.999'}
    node: n2
    devices: [gpu-0]
