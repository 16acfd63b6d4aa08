about: >-
  An old reservation of a low priority does not keep a preemptor of a higher one off the only node for ever.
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
  - nodes: [{id: n, capacity: {vcore: 4}}]
  - apps: [{id: job, queue: root.a}, {id: owed, queue: root.b}]
  - nodes: [{id: small, count: 4, capacity: {vcore: 1}}]
  - asks: [{key: runner, app: job, resources: {vcore: 3}}]
  - asks: [{key: weak, app: job, resources: {vcore: 4}}]
  - wait: 5
  - asks: [{key: strong, app: owed, resources: {vcore: 4}, priority: 10}]
  - wait: 7300
    expect: {ask runner: releasing PREEMPTED_BY_SCHEDULER}
  - confirm: all
    expect: {ask strong: allocated n, ask weak: pending}
  - settle: true
  - finish: true
