about: >-
  A finished application stays finished, and holds nothing, whatever is said of it later.
partial: true
checks: true
config:
  partitions:
    - name: default
      queues:
        - name: root
          submitacl: '*'
          queues:
            - {name: a, maxapplications: 1}
steps:
  - nodes: [{id: n, capacity: {vcore: 2}}]
  - apps: [{id: job, queue: root.a}, {id: next, queue: root.a}]
  - asks: [{key: w, app: job, resources: {vcore: 1}}]
  - release: [w]
  - wait: 31
  - release_app: job
  - asks: [{key: late, app: job, resources: {vcore: 1}}]
    expect: {rejected: [ask late], app job: Completed}
  - restart: true
  - asks: [{key: x, app: next, resources: {vcore: 1}}]
    expect: {app job: Completed, ask x: allocated n}
  - settle: true
  - finish: true
