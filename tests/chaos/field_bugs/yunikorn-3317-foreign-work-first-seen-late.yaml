about: >-
  Another scheduler's work is charged to its node even when the request that told of it was lost in a crash.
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
  - nodes: [{id: n, capacity: {vcore: 2}}, {id: spare, capacity: {vcore: 8}, drained: true}]
  - apps: [{id: job, queue: root.a}]
  - {foreign: [{key: other, node: n, resources: {vcore: 2}}], fault: crash-before-commit}
  - asks: [{key: w, app: job, resources: {vcore: 1}}]
    expect: {ask w: pending}
  - settle: true
  - finish: true
