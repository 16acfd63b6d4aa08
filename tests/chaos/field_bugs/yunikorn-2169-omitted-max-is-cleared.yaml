about: >-
  A max that a reload leaves out no longer binds.
partial: true
checks: true
config:
  partitions:
    - name: default
      queues:
        - name: root
          submitacl: '*'
          queues:
            - {name: a, resources: {max: {vcore: 1}}}
steps:
  - nodes: [{id: n, capacity: {vcore: 4}}]
  - apps: [{id: job, queue: root.a}]
  - asks: [{key: w, count: 3, app: job, resources: {vcore: 1}}]
    expect: {app job asks: {allocated: 1, pending: 2}}
  - config:
      partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: a}]}]}]
    expect: {app job asks: {allocated: 3}}
  - settle: true
  - finish: true
