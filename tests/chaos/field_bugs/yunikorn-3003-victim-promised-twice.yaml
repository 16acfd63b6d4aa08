about: >-
  One victim's room is promised to one preemptor.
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
  - asks: [{key: victim, app: job, resources: {vcore: 2}}]
  - asks: [{key: x, count: 2, app: owed, resources: {vcore: 2}}]
  - wait: 100
    expect: {ask victim: releasing PREEMPTED_BY_SCHEDULER}
  - confirm: all
    expect: {app owed asks: {allocated: 1, pending: 1}, queue root: {vcore: 2000}}
  - settle: true
  - finish: true
