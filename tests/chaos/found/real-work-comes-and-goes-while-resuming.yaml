about: An application whose reported work began and ended while it was Resuming goes on to complete.
checks: true
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - {name: a}
steps:
- nodes:
  - id: n5
    capacity: {vcore: 4}
- apps:
  - {id: job11, queue: root.a}
- asks:
  - key: ph12
    app: job11
    resources: {vcore: 2}
    task_group: w
    placeholder: true
- {jump: 1000.0}
- asks:
  - key: k16
    app: job11
    resources: {vcore: 1}
    node: n5
- release: [k16]
- {remove_node: n5}
