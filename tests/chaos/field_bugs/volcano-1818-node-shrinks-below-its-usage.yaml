about: >-
  A node that has lost GPUs keeps its running work counted, through a change of labels too, and takes no more.
partial: true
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
  - nodes: [{id: n, capacity: {gpu: 8}}, {id: spare, capacity: {gpu: 8}, drained: true}]
  - apps: [{id: job, queue: root.a}]
  - asks: [{key: first, app: job, resources: {gpu: 8}}]
  - resize_node: {id: n, capacity: {gpu: 6}}
  - resize_node: {id: n, attributes: {health: poor}}
  - asks: [{key: second, app: job, resources: {gpu: 6}}]
    expect: {ask first: allocated n, ask second: pending, queue root.a: {gpu: 8}}
  - settle: true
  - finish: true
