about: >-
  The queue is credited when the completion timer fires before the last placeholder has gone.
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
  - nodes: [{id: n, capacity: {vcore: 2}}]
  - apps: [{id: job, queue: root.a, gang: {total: {vcore: 2}, style: Hard, timeout: 600}}]
  - asks: [{key: ph, count: 2, app: job, resources: {vcore: 1}, task_group: w, placeholder: true}]
  - asks: [{key: real, app: job, resources: {vcore: 1}, task_group: w}]
  - confirm: all
  - release: [real]
  - wait: 31
    expect: {app job: Completing, queue root.a: {vcore: 1000}}
  - confirm: all
    expect: {app job: Completed, queue root: gone}
  - settle: true
  - finish: true
