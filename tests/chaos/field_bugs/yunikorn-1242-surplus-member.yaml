about: >-
  A surplus member of one task group does not wait for another group's placeholders.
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
  - nodes: [{id: n, capacity: {vcore: 4}}]
  - apps: [{id: job, queue: root.a, gang: {total: {vcore: 2}, style: Hard, timeout: 60}}]
  - asks: [{key: ph-a, app: job, resources: {vcore: 1}, task_group: a, placeholder: true}, {key: ph-b, app: job, resources: {vcore: 1}, task_group: b, placeholder: true}]
  - asks: [{key: first, app: job, resources: {vcore: 1}, task_group: a}]
  - confirm: all
  - asks: [{key: surplus, app: job, resources: {vcore: 1}, task_group: a}]
    expect: {ask surplus: allocated n, ask ph-b: allocated n}
  - settle: true
  - finish: true
