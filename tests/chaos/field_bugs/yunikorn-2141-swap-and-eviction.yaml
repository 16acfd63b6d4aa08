about: >-
  A placeholder that is being swapped is not also evicted, and one that is being evicted is not swapped.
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
  - apps: [{id: job, queue: root.a, gang: {total: {vcore: 2}, style: Hard, timeout: 600}}]
  - apps: [{id: owed, queue: root.b}]
  - asks: [{key: ph-a, app: job, resources: {vcore: 1}, task_group: a, placeholder: true}, {key: ph-b, app: job, resources: {vcore: 1}, task_group: b, placeholder: true}]
  - asks: [{key: real-b, app: job, resources: {vcore: 1}, task_group: b}]
  - asks: [{key: x, app: owed, resources: {vcore: 1}}]
  - wait: 31
    expect: {ask ph-b: releasing PLACEHOLDER_REPLACED, ask ph-a: releasing PREEMPTED_BY_SCHEDULER}
  - asks: [{key: real-a, app: job, resources: {vcore: 1}, task_group: a}]
    expect: {ask ph-a: releasing PREEMPTED_BY_SCHEDULER}
  - confirm: all
    expect: {ask real-b: allocated n, ask x: allocated n, ask real-a: pending}
  - settle: true
  - finish: true
