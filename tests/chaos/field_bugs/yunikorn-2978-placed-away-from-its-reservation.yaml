about: >-
  An ask that reserved one node and was placed on another has nothing more to do with the first.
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
  - nodes: [{id: n, count: 2, capacity: {vcore: 3}}]
  - apps: [{id: job, queue: root.a}]
  - asks:
      - {key: one, app: job, resources: {vcore: 2}, node: n-1}
      - {key: two, app: job, resources: {vcore: 2}, node: n-2}
      - {key: big, app: job, resources: {vcore: 2}}
  - wait: 5
  - release: [two]
    expect: {ask big: allocated n-2}
  - asks: [{key: small, app: job, resources: {vcore: 1}, required_node: n-1}]
    expect: {ask small: allocated n-1}
  - remove_node: n-1
    expect: {ask big: allocated n-2, queue root.a: {vcore: 2000}}
  - settle: true
  - finish: true
