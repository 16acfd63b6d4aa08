about: >-
  What a user holds in one child counts against the parent's limit in its sibling.
partial: true
checks: true
config:
  partitions:
    - name: default
      queues:
        - name: root
          submitacl: '*'
          queues:
            - {name: p, limits: [{limit: ann, users: [ann], maxresources: {vcore: 10}}], queues: [{name: x}, {name: y}]}
steps:
  - nodes: [{id: n, capacity: {vcore: 20}}]
  - apps: [{id: one, queue: root.p.x, user: ann}, {id: two, queue: root.p.y, user: ann}]
  - asks: [{key: eight, app: one, resources: {vcore: 8}}]
  - asks: [{key: five, app: two, resources: {vcore: 5}}, {key: two, app: two, resources: {vcore: 2}}]
    expect: {ask five: pending, ask two: allocated n}
  - settle: true
  - finish: true
