about: A real ask that cannot take its placeholder's node still keeps to the label that its gang requires.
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
        - {name: x}
steps:
- nodes:
  - id: n2
    capacity: {nvidia.com/gpu: '6'}
    attributes: {rack: r1}
  - id: n3
    capacity: {nvidia.com/gpu: '4'}
- apps:
  - id: job4
    queue: root.p.x
    gang:
      total: {}
      same_label: rack
      same_label_required: true
- asks:
  - key: ph5
    app: job4
    resources: {nvidia.com/gpu: '2'}
    task_group: w
    placeholder: true
- asks:
  - key: k10
    app: job4
    resources: {nvidia.com/gpu: '2'}
    task_group: w
    required_node: n3
