about: >-
  The driver keeps its role in whatever order it is reported, so preemption takes another allocation first.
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
  - nodes: [{id: n, capacity: {vcore: 2}}]
  - apps: [{id: job, queue: root.a}, {id: owed, queue: root.b}]
  - asks:
      - {key: worker, app: job, resources: {vcore: 1}}
      - {key: driver, app: job, resources: {vcore: 1}, originator: true}
  - {restart: true, fault: reports-reordered}
  - restart: true
    fault: log-lost
  - asks: [{key: x, app: owed, resources: {vcore: 1}}]
  - wait: 31
    expect: {ask driver: allocated n, ask worker: releasing PREEMPTED_BY_SCHEDULER}
  - settle: true
  - finish: true
