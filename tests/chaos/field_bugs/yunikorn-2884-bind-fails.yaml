about: >-
  An allocation that the manager could not start gives up its room and is scheduled again.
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
  - nodes: [{id: n, count: 2, capacity: {vcore: 1}}]
  - apps: [{id: job, queue: root.a}]
  - asks: [{key: w, app: job, resources: {vcore: 1}}]
    expect: {ask w: allocated n-1}
  - drain: n-1
  - return_asks: [w]
    expect: {ask w: allocated n-2, queue root.a: {vcore: 1000}}
  - settle: true
  - finish: true
