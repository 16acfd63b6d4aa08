about: >-
  Victims could free the cores but not the GPU, so nobody is evicted.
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
            - {name: b, resources: {guaranteed: {vcore: 4}}}
steps:
  - nodes: [{id: n, capacity: {vcore: 2, gpu: 1}}]
  - foreign: [{key: other, node: n, resources: {gpu: 1}}]
  - apps: [{id: job, queue: root.a}, {id: owed, queue: root.b}]
  - asks: [{key: w, count: 2, app: job, resources: {vcore: 1}}]
  - asks: [{key: x, app: owed, resources: {vcore: 2, gpu: 1}}]
  - wait: 100
    expect: {app job asks: {allocated: 2}, ask x: pending}
  - settle: true
  - finish: true
