about: >-
  A child still inherits its parent's property after a reload.
partial: true
checks: true
config:
  partitions:
    - name: default
      queues:
        - name: root
          submitacl: '*'
          queues:
            - {name: p, properties: {application.sort.policy: stateaware}, queues: [{name: x}]}
steps:
  - nodes: [{id: n, capacity: {vcore: 4}}]
  - config:
      partitions:
        - name: default
          queues:
            - name: root
              submitacl: '*'
              queues: [{name: p, properties: {application.sort.policy: stateaware}, queues: [{name: x}, {name: y}]}]
  - apps: [{id: job, count: 2, queue: root.p.x}]
  - asks: [{key: k1, app: job-1, resources: {vcore: 1}}, {key: k2, app: job-2, resources: {vcore: 1}}]
    expect: {app job-1: Starting, app job-2: Accepted}
  - settle: true
  - finish: true
